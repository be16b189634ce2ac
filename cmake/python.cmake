# What pip puts beside the code of python/weir: the library, its declarations, and the program.

option(WEIR_SPARE_SQLITE "Bundle SQLite, for a Python that has loaded none" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB public_headers include/weir/*.h)
add_custom_command(
    OUTPUT _declarations.py
    COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/python/declare.py _declarations.py
    DEPENDS python/declare.py ${public_headers} VERBATIM)
add_custom_target(weir_declarations DEPENDS _declarations.py)
install(FILES ${PROJECT_BINARY_DIR}/_declarations.py DESTINATION weir)

# A wheel holds no symbolic links, so the library has one name.
set_property(TARGET weir_shared PROPERTY VERSION)
set_property(TARGET weir_shared PROPERTY SOVERSION)
install(TARGETS weir_shared weir DESTINATION weir/native)

# Two copies of SQLite in one process undo each other's file locks. So this one, unlike the other
# bundled libraries, keeps its name, and the loader passes it over if Python has loaded its own.
if(WEIR_SPARE_SQLITE)
    find_library(WEIR_SQLITE_LIBRARY sqlite3 REQUIRED)
    file(REAL_PATH ${WEIR_SQLITE_LIBRARY} sqlite_file)
    install(FILES ${sqlite_file} DESTINATION weir/native RENAME libsqlite3.so.0)
    set_target_properties(weir_shared weir PROPERTIES INSTALL_RPATH $ORIGIN)
endif()
