# What `make install` and `make package` put in place. Only the systemd unit names the prefix, so
# the rest can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS weir_shared weir_static EXPORT weir)
install(DIRECTORY include/weir TYPE INCLUDE)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weir)
write_basic_package_version_file(weir-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT weir NAMESPACE weir:: FILE weir-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/weir-config-version.cmake DESTINATION ${package_folder})

set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_headers ${pc_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN weir_link_flags " " pc_private)
configure_file(cmake/weir.pc.in weir.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/weir.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET weir)
    install(TARGETS weir)
    install(FILES cli/share/weir.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
    install(FILES cli/share/alerts.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/weir)
    install(FILES cli/share/weir.bash RENAME weir
            DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
    # The prefix may be chosen as late as this.
    string(CONFIGURE [[
        set(program "@CMAKE_INSTALL_BINDIR@/weir")
        cmake_path(ABSOLUTE_PATH program BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/" NORMALIZE)
        file(READ "@PROJECT_SOURCE_DIR@/cli/share/weir.service" unit)
        string(REPLACE "/usr/bin/weir" "${program}" unit "${unit}")
        file(WRITE "@PROJECT_BINARY_DIR@/weir.service" "${unit}")
    ]] write_unit @ONLY)
    install(CODE "${write_unit}")
    install(FILES ${PROJECT_BINARY_DIR}/weir.service DESTINATION lib/systemd/system)
endif()

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR DEB)
    set(CPACK_SET_DESTDIR ON)
    set(CPACK_INSTALL_PREFIX /usr)
    set(CPACK_STRIP_FILES ON)
    set(CPACK_VERBATIM_VARIABLES ON)
    set(CPACK_PACKAGE_CONTACT "The Weir project")
    set(CPACK_PACKAGE_DESCRIPTION "The weir program, and the C library with its headers.")
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_PACKAGE_SECTION net)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
    set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
    include(CPack)
endif()
