# The program, which is built on the library's public names alone.

pkg_check_modules(WEIR_PROGRAM_NEEDS REQUIRED QUIET IMPORTED_TARGET libmicrohttpd json-c)

# The live page, as the elements of a C array.
set(page ${PROJECT_SOURCE_DIR}/cli/page/index.html)
if(EXISTS ${page})
file(READ ${page} page_bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," page_bytes ${page_bytes})
file(CONFIGURE OUTPUT generated/page.inc CONTENT ${page_bytes})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
endif()

file(GLOB_RECURSE program_sources CONFIGURE_DEPENDS cli/*.c cli/*.html)
if(program_sources)
add_executable(weir ${program_sources})
target_include_directories(weir PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(weir PRIVATE weir::static PkgConfig::WEIR_PROGRAM_NEEDS m)
endif()
