cmake_minimum_required(VERSION 3.21)
project(weir VERSION 1.0.0 LANGUAGES C
        DESCRIPTION "Takes messages from a queue or a log at the pace that the receiver can bear")

set(WEIR_WITH_POSTGRES AUTO CACHE STRING "Build with libpq: ON, OFF or AUTO")
set(WEIR_WITH_KAFKA AUTO CACHE STRING "Build with librdkafka: ON, OFF or AUTO")
set(WEIR_WITH_REDIS AUTO CACHE STRING "Build with hiredis: ON, OFF or AUTO")
set(WEIR_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, if anything")
option(WEIR_PROGRAM "Build the program as well as the library" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_INSTALL "Make rules to install Weir" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_FUZZ "Link the fuzz targets with libFuzzer; needs clang" OFF)

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)

if(WEIR_PROGRAM)
    include(cmake/program.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL)
    include(cmake/tests.cmake)
endif()
