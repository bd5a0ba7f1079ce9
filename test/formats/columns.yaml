format: 1
joints: [shoulder, elbow]
time: {columns: 1, unit: ms}
position: {columns: 2-3, unit: deg}
effort: {columns: [4, 5], scale: [10.0, 8.5]}
