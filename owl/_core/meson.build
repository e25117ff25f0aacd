# The vector routines: one source, compiled for each instruction set and float type.
targets = {'baseline': ['-DVECTOR_BYTES=16']}
target_args = []
if host_machine.cpu_family() == 'x86_64'
  target_args += '-DOWL_X86_64'
  targets += {
    'avx2': ['-DVECTOR_BYTES=32', '-mavx2', '-mfma'],
    'avx512': [
      '-DVECTOR_BYTES=64', '-mfma', '-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl',
      '-mprefer-vector-width=512',
    ],
  }
endif
if get_option('emulate512')
  target_args += '-DOWL_EMULATES_512'
  # Its speed doesn't matter, and it takes minutes to optimise fully.
  targets += {'emulated512': ['-DVECTOR_BYTES=64', '-O1', '-Wno-psabi']}
endif

# The last two let loops with a square root or a choice be vectorised. They change no result.
vector_args = ['-fopenmp-simd', '-fno-math-errno', '-fno-trapping-math']
# Given a free hand, Clang fuses a formula differently in each loop, and the last bits differ.
vector_args += cc.get_id() == 'gcc' ? '-ffp-contract=fast' : '-ffp-contract=on'
routines = []
foreach target, flags : targets
  foreach bits : ['32', '64']
    routines += static_library(
      f'@target@_@bits@',
      'vector/routines.c',
      c_args: vector_args + flags + [f'-DROUTINES=owl_@target@_@bits@', f'-DREAL_BITS=@bits@'],
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
endforeach

openmp = dependency('openmp', required: get_option('openmp'))
openmp_args = []
if openmp.found() and cc.has_function('omp_pause_resource_all', dependencies: openmp)
  openmp_args += '-DOWL_OPENMP_PAUSES'
endif

# NumPy ships its samplers as a static library, which calls its library of mathematics.
numpy_core = numpy_include.stdout().strip() / '..'
samplers = [
  cc.find_library('npyrandom', dirs: numpy_core / '../random/lib'),
  cc.find_library('npymath', dirs: numpy_core / 'lib'),
]

modules = {
  'array': [
    'attention', 'banded', 'checks', 'colouring', 'csr', 'draws', 'elementwise', 'fused', 'lanes',
    'lapack', 'layout', 'matmul', 'reduce', 'rows', 'scalars', 'sequences', 'sets', 'sorting',
    'triangular', 'ufuncs',
  ],
  'conv': ['convolution', 'depthwise', 'direct', 'patch', 'pool', 'tiles', 'winograd'],
  'runtime': [
    'callback', 'control', 'disguise', 'executor', 'guard', 'job', 'lineage', 'memory', 'parallel',
    'pattern', 'rebinding', 'sampling', 'sieve', 'simd', 'templates', 'tracers', 'walk',
  ],
}
extras = {
  'draws': {'dependencies': samplers},
  'parallel': {'dependencies': [openmp], 'c_args': openmp_args},
  'simd': {'c_args': target_args, 'link_with': routines},
}
# Each module would otherwise hold its own copy of Cython's memoryviews, of about 70 KB zipped.
py.extension_module(
  'cython_support',
  custom_target(
    output: 'cython_support.c',
    command: [meson.get_compiler('cython').cmd_array(), '-3', '--generate-shared=@OUTPUT@'],
  ),
  subdir: 'owl/_core/runtime',
  install: true,
)

libm = cc.find_library('m', required: false)
fs = import('fs')
foreach folder, names : modules
  py.install_sources(folder / '__init__.py', subdir: 'owl/_core' / folder)
  foreach name : names
    extra = extras.get(name, {})
    py.extension_module(
      name,
      folder / name + '.pyx',
      c_args: extra.get('c_args', []),
      cython_args: '--shared=owl._core.runtime.cython_support',
      dependencies: [numpy] + extra.get('dependencies', []) + [libm],
      link_with: extra.get('link_with', []),
      subdir: 'owl/_core' / folder,
      install: true,
    )
    if fs.exists(folder / name + '.pyi')
      py.install_sources(folder / name + '.pyi', subdir: 'owl/_core' / folder)
    endif
  endforeach
endforeach
py.install_sources('__init__.py', 'runtime/quota.py', subdir: 'owl/_core', preserve_path: true)
