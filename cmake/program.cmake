# The program, which is built on the library's public names alone.

pkg_check_modules(WEIR_PROGRAM_NEEDS REQUIRED QUIET IMPORTED_TARGET libmicrohttpd json-c)

# The live page, with its style and script put in, as the elements of a C array.
file(READ cli/page/index.html page)
file(GLOB parts CONFIGURE_DEPENDS cli/page/*)
foreach(part IN LISTS parts)
    cmake_path(GET part FILENAME name)
    file(READ ${part} text)
    string(REPLACE "/* ${name} */" "${text}" page "${page}")
endforeach()
string(HEX "${page}" page)
string(REGEX REPLACE "(..)" "0x\\1," page ${page})
file(CONFIGURE OUTPUT generated/page.inc CONTENT "${page}\n")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})

file(GLOB_RECURSE program_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(weir ${program_sources})
target_include_directories(weir PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(weir PRIVATE weir::static PkgConfig::WEIR_PROGRAM_NEEDS m)
