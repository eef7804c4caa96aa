# PyPI has no xsimd package; pythran ships its headers.
xsimd = run_command(py, '-c', 'import pythran; print(pythran.get_include())', check: true)
vector_args = ['-isystem', xsimd.stdout().strip()]

# Oldest first: where builds share an inline function, the linker keeps the first copy.
builds = [['portable', ['-DJOINTSURV_SCALAR']]]
dispatch_args = []
if meson.get_compiler('cpp').get_argument_syntax() == 'gcc'
  if host_machine.cpu_family() == 'x86_64'
    builds += [
      ['avx2', vector_args + ['-mavx2', '-mfma']],
      ['avx512', vector_args + ['-mavx512f', '-mavx512cd', '-mavx512dq', '-mfma']],
    ]
    dispatch_args = ['-DJOINTSURV_X86']
  elif host_machine.cpu_family() == 'aarch64'
    builds += [['neon', vector_args]]
    dispatch_args = ['-DJOINTSURV_NEON']
  endif
endif

kernels = []
foreach build : builds
  kernels += static_library(
    'kernel_' + build[0],
    'kernel.cpp',
    cpp_args: ['-DJOINTSURV_ISA=' + build[0]] + build[1],
    gnu_symbol_visibility: 'inlineshidden',
    pic: true,
  )
endforeach

py.extension_module(
  '_kernel',
  ['bindings.cpp', 'driver.cpp', 'problem.cpp'],
  cpp_args: dispatch_args,
  link_whole: kernels,
  dependencies: [dependency('pybind11', include_type: 'system'), dependency('threads')],
  install: true,
  subdir: 'jointsurv',
)
