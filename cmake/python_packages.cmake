# Under pip, names all the Debian packages that are missing, before the first of them is needed.

option(WEIR_CHECK_PACKAGES "Ask dpkg for the compiler and the libraries" ON)
if(WEIR_CHECK_PACKAGES)
    execute_process(COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/../tools/packages.sh --missing pip
                    OUTPUT_VARIABLE missing OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(missing)
        message(FATAL_ERROR "Weir cannot be built until you run:\n  apt-get install ${missing}\n"
                            "If you have these from elsewhere, give pip "
                            "-C cmake.define.WEIR_CHECK_PACKAGES=OFF.")
    endif()
endif()
