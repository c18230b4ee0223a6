# Shorthands for the CMake presets. Each first installs what is missing.

.PHONY: all demo test clean

all:
	@cmake/install-dependencies program
	cmake --preset default
	cmake --build --preset default

demo: all
	build/bin/costate train data/airports.csv --columns longitude,latitude \
	  --out build/airports.safetensors --plot build/airports.png

test:
	@cmake/install-dependencies program tests
	cmake --preset test
	cmake --build --preset test
	ctest --preset test

clean:
	rm -rf build build-asan build-tsan
