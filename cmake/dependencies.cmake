# Finds the libraries. Leaves their pkg-config names in weir_modules, and defines each
# WEIR_WITH_* as 0 or 1 for the code.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

set(weir_modules libuv libcurl>=7.87 libcrypto json-c yaml-0.1 sqlite3 libxxhash libarchive zlib)

function(weir_optional option module)
    if(${option})
        pkg_check_modules(${option}_MODULE QUIET ${module})
    endif()
    if(${option} AND ${option}_MODULE_FOUND)
        add_compile_definitions(${option}=1)
        set(weir_modules ${weir_modules} ${module} PARENT_SCOPE)
    elseif(${option} AND NOT ${option} STREQUAL "AUTO")
        message(FATAL_ERROR "${option} is on, but pkg-config cannot find ${module}")
    else()
        add_compile_definitions(${option}=0)
        message(NOTICE "Weir is built without ${module}")
    endif()
endfunction()

weir_optional(WEIR_WITH_POSTGRES libpq>=14)
weir_optional(WEIR_WITH_KAFKA rdkafka>=2.0.2)
weir_optional(WEIR_WITH_REDIS hiredis)
weir_optional(WEIR_WITH_RABBITMQ librabbitmq>=0.11)

pkg_check_modules(WEIR_NEEDS QUIET IMPORTED_TARGET ${weir_modules})
# libcsv has no file for pkg-config.
find_library(WEIR_CSV_LIBRARY csv)
find_path(WEIR_CSV_HEADERS csv.h)
if(NOT WEIR_NEEDS_FOUND OR NOT WEIR_CSV_LIBRARY OR NOT WEIR_CSV_HEADERS)
    list(JOIN weir_modules ", " names)
    message(FATAL_ERROR "Weir needs the development files of: ${names}, libcsv. "
                        "On Debian and Ubuntu, tools/packages.sh build installs them.")
endif()
target_link_libraries(PkgConfig::WEIR_NEEDS INTERFACE ${WEIR_CSV_LIBRARY})
target_include_directories(PkgConfig::WEIR_NEEDS INTERFACE ${WEIR_CSV_HEADERS})
set(weir_libraries PkgConfig::WEIR_NEEDS Threads::Threads m)

# The same for an installed Weir, whose users need not have pkg-config.
set(weir_link_flags ${WEIR_NEEDS_LDFLAGS} -lcsv -pthread -lm)
