# Builds every definition in the including package's folder, against the packages in NEEDED.
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
foreach(package ${NEEDED} service_msgs)
  find_package(${package} REQUIRED)
endforeach()

# The wheels name the Python headers of the machine that built them.
get_directory_property(imported IMPORTED_TARGETS)
foreach(target ${imported})
  get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
  if(folders)
    list(FILTER folders EXCLUDE REGEX "^/opt/python/")
    set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${folders}")
  endif()
endforeach()

file(GLOB definitions RELATIVE ${PROJECT_SOURCE_DIR} action/*.action msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${definitions} DEPENDENCIES ${NEEDED})
ament_package()
