project(
  'owl-numerics',
  'c',
  'cython',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

cc = meson.get_compiler('c')
py = import('python').find_installation(pure: false)

# A flag, because Meson refuses an include directory under a .venv in the source tree.
numpy_include = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true)
numpy = declare_dependency(
  compile_args: [
    '-I' + numpy_include.stdout().strip(),
    '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION',
    '-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION',
  ],
)

checks = get_option('boundscheck') ? 'True' : 'False'
add_project_arguments(
  '-I', meson.project_source_root(),
  '-X', f'boundscheck=@checks@,initializedcheck=@checks@,wraparound=False,cdivision=True',
  language: 'cython',
)
add_project_arguments('-fno-strict-aliasing', language: 'c')

subdir('owl/_core')

py.install_sources('owl/__init__.py', 'owl/py.typed', subdir: 'owl')
# Each package, with its subpackages.
packages = {
  '_adapt': [],
  '_compiler': ['chaining', 'products', 'rewrites', 'scalars'],
  '_handle': [],
  '_interchange': [],
  '_ir': [],
  '_jit': [],
  '_labelled': [],
  '_primitives': [],
  '_reach': [],
  '_tracing': [],
  '_util': [],
  'algodiff': [
    '_attention',
    '_calls',
    '_control',
    '_loops',
    '_modes',
    '_rolling',
    '_solvers',
    '_sparsity',
  ],
  'backends': ['_native'],
  'graph': [],
  'maths': [],
  'neural': ['_fit', '_io', '_layers', '_model', '_network'],
  'numpy': ['_covering', '_functions', '_intercept', '_masked'],
  'onnx': ['_emit', '_read'],
  'optimise': [],
  'scipy': [
    '_interpolate',
    '_linalg',
    '_ndimage',
    '_ode',
    '_optimize',
    '_quadrature',
    '_signal',
    '_sparse',
    '_spatial',
    '_special',
    '_stats',
    'sparse',
    'spatial',
  ],
  'tensorflow': ['_emit', '_raw', '_read'],
}
foreach package, folders : packages
  caches = ['__pycache__']
  foreach folder : folders
    caches += folder / '__pycache__'
  endforeach
  install_subdir(
    'owl' / package,
    install_dir: py.get_install_dir() / 'owl',
    exclude_directories: caches,
  )
endforeach
