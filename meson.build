project(
  'jointsurv',
  'c',
  'cpp',
  'cython',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'b_ndebug=if-release', 'cpp_std=c++17', 'warning_level=2'],
)

py = import('python').find_installation(pure: false)

subdir('csrc')

py.extension_module(
  '_marshal',
  'src/jointsurv/data/_marshal.pyx',
  override_options: ['warning_level=1', 'werror=false'],
  install: true,
  subdir: 'jointsurv/data',
)

install_subdir(
  'src/jointsurv',
  install_dir: py.get_install_dir(),
  exclude_files: ['data/_marshal.pyx'],
)
