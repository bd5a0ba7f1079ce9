"""Goals for the planner node."""

import time

NOT_YET = "goal refused: the controller is not enabled"
TRIES = 200


def ask(client, topic, goal):
    """The planner's status once it has answered.

    It refuses goals for a moment of wall time after it hears of the enable, whatever the clock.
    """
    publisher = client.node.create_publisher(type(goal), topic, 1)
    client.wait(lambda: client.status("planner") and publisher.get_subscription_count(), "it")
    for _ in range(TRIES):
        before = client.status("planner")["answered"]
        publisher.publish(goal)
        client.wait(lambda old=before: client.status("planner")["answered"] != old, "an answer")
        if client.status("planner")["message"] != NOT_YET:
            break
        time.sleep(0.05)
    return client.status("planner")
