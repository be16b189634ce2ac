# weir::weir, the shared library, and weir::static. Both offer the names weir_* and no other.

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
add_library(weir_objects OBJECT ${library_sources})
target_include_directories(weir_objects PRIVATE include src)
target_link_libraries(weir_objects PRIVATE ${weir_libraries})
# The objects are linked again below, which needs machine code.
set_target_properties(weir_objects PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)

set(version_script ${CMAKE_CURRENT_LIST_DIR}/weir.map)
add_library(weir_shared SHARED $<TARGET_OBJECTS:weir_objects>)
# It is never unloaded, since a call that hangs is left behind on its thread.
target_link_options(weir_shared PRIVATE LINKER:--version-script=${version_script},-z,nodelete)
set_target_properties(weir_shared PROPERTIES EXPORT_NAME weir LINK_DEPENDS ${version_script}
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# Hidden visibility does not keep a name in an archive from clashing with a program's own. So the
# archive holds one object, linked beforehand, in which the hidden names are local.
add_custom_command(
    OUTPUT weir.o
    COMMAND ${CMAKE_LINKER} -r -o weir.o $<TARGET_OBJECTS:weir_objects>
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden weir.o
    DEPENDS weir_objects $<TARGET_OBJECTS:weir_objects>
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(weir_static STATIC weir.o)
set_target_properties(weir_static PROPERTIES EXPORT_NAME static LINKER_LANGUAGE C)

foreach(library weir_shared weir_static)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME weir)
    target_link_libraries(${library} PRIVATE "$<BUILD_INTERFACE:${weir_libraries}>")
    target_include_directories(${library} INTERFACE
                               $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
target_link_libraries(weir_static INTERFACE "$<INSTALL_INTERFACE:${weir_link_flags}>")
add_library(weir::weir ALIAS weir_shared)
add_library(weir::static ALIAS weir_static)
