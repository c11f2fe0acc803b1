# From this directory: conda env create -f environment.yml && conda activate kanpnp
# Floors are those of pyproject.toml. Where conda-forge is behind, a tool has its latest release as
# the floor, and a dependency of the package comes from pip.
name: kanpnp
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.13
  - pytorch>=2.14
  - numpy>=2.4
  - scipy>=1.16
  - scikit-image>=0.25
  - lazy-loader>=0.6
  - tqdm>=4.67
  - matplotlib-base>=3.10
  - jupyterlab>=4.6
  - pygments>=2.21,<3  # Pygments 3 escapes the ANSI codes in IPython 9.19's tracebacks
  - anywidget>=0.9.21
  - ipywidgets>=7.7
  - pandas>=2.2
  - pyyaml>=6.0.3
  - scikit-learn>=1.6
  - sympy>=1.14
  - hatchling>=1.32
  - hypothesis>=6.170
  - nbval>=0.11
  - pytest>=9.1
  - pytest-xdist>=3.8
  - pip
  - pip:
      - jupyter-book>=2.2
      - nbgrader>=0.9.6
      - pillow>=13.0
      - playwright>=1.66
      - pykan>=0.2.8
      - rawpy>=0.28
      - tifffile>=2026.12.12
      - --editable .
