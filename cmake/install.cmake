# The library has a folder of its own, into which `make install` also copies all that it and the program load.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS diptych_cli)
install(TARGETS diptych_shared EXPORT diptych LIBRARY DESTINATION lib/diptych)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/diptych" DESTINATION include)
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" "${PROJECT_SOURCE_DIR}/NOTICE" DESTINATION "${CMAKE_INSTALL_DOCDIR}")

install(EXPORT diptych NAMESPACE diptych:: FILE diptychConfig.cmake DESTINATION lib/cmake/diptych)
write_basic_package_version_file(diptychConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/diptychConfigVersion.cmake" DESTINATION lib/cmake/diptych)
