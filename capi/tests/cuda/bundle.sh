#!/usr/bin/env bash
# run [--double] [--quick]: tests Davit on this machine's GPU, times it beside LLVM's library, and
# writes report.txt. The status is 1 if anything failed on Davit.
#   --double   use the test double of the driver, which executes the PTX on the CPU and needs clang 22
#   --quick    time only a few cases
set -uo pipefail
cd "$(dirname "$0")" || exit
driver=driver failures=0 mib=256
cases=(lookup remap churn insert update launch region nowait alloc bulk deep halo)
for option; do
  case $option in
  --double)
    driver=fixtures/double
    export DOUBLE_PAGEABLE_BLOCKS=1 DOUBLE_DELAY_US=0
    ;;
  --quick) cases=(region) mib=16 ;;
  *) echo "run: there is no option $option; there are --double and --quick" >&2 && exit 2 ;;
  esac
done

# LLVM's library opens only libcuda.so, and a driver may install only libcuda.so.1.
mkdir -p driver
real=$(LD_PRELOAD=libcuda.so.1 ldd ./suite 2>/dev/null | awk '$1 == "libcuda.so.1" { print $3 }')
if [ -n "$real" ]; then ln -sf "$real" driver/libcuda.so; fi

# on davit|davit-sleeping|llvm|llvm-pooled|llvm-no-helpers COMMAND...
on() {
  local settings=(OMP_TARGET_OFFLOAD=mandatory KMP_WARNINGS=0) folder=llvm
  case $1 in
  davit) folder=davit/lib/davit ;;
  davit-sleeping) folder=davit/lib/davit settings+=(OMP_WAIT_POLICY=passive) ;;
  llvm-no-helpers) settings+=(LIBOMP_USE_HIDDEN_HELPER_TASK=0) ;;
  llvm-pooled) settings+=(LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=1073741824) ;;
  esac
  timeout 120 env "${settings[@]}" LD_LIBRARY_PATH="$PWD/$folder:$PWD/$driver:$PWD/system:${LD_LIBRARY_PATH:-.}" "${@:2}" 2>&1
}

# check LIBRARY TITLE STATUS TEXT COMMAND...: the command must end with the status and print the text.
check() {
  local said status verdict=passed
  said=$(on "$1" "${@:5}")
  status=$?
  if [ $status = 77 ] && [[ $2 == cublas ]]; then
    verdict='skipped: there is no cuBLAS'
  elif [ $status != "$3" ] || [[ $said != *"$4"* ]]; then
    verdict="FAILED with status $status: ${said:0:600}"
    if [ "$1" = davit ]; then failures=$((failures + 1)); fi
  fi
  printf '%-36s %-6s %s\n' "$2" "$1" "$verdict"
}

# row TITLE COMMAND...: what the command prints on each of the libraries in the latest heading.
row() {
  local library said
  printf '%-24s' "$1"
  for library in "${columns[@]}"; do
    if ! said=$(on "$library" "${@:2}"); then
      said=FAILED
      if [[ $library == davit* ]]; then failures=$((failures + 1)); fi
    fi
    printf '%16s' "$said"
  done
  echo
}

# heading TITLE LIBRARY...
heading() {
  columns=("${@:2}")
  printf '\n== %s\n%24s' "$1" ''
  printf '%16s' "${columns[@]}"
  echo
}

on_the_gpu() {
  local image program library name threads
  export DAVIT_DEVICES=cuda
  printf '\n== Conformance\n'
  for image in fixtures/kernels.{cubin,fatbin,ptx}; do
    # The double needs an assembler for PTX.
    if [ $driver != driver ] && [[ $image == *ptx ]]; then continue; fi
    check davit "${image##*/}" 0 'conformance of cuda' DAVIT_DEVICES=cuda,cpu ./suite "$image"
  done
  if [ $driver = driver ]; then check davit 'PTX instructions' 0 '0 of' ./instructions instructions.txt; fi
  printf '\n== Programs\n'
  for program in programs/*; do
    for library in davit llvm; do check $library "${program##*/}" 0 '' "$program"; done
  done
  check davit 'a fault' 1 'in faulty' ./life fault
  check davit 'a fork' 0 'forked after' ./life fork
  printf '\n== CUDA programs\n'
  for program in kernels/*; do
    if [ $driver != driver ] && [[ $program == */cublas ]]; then continue; fi
    check davit "${program##*/}" 0 '' "$program"
  done

  # LLVM's library always sleeps while it waits.
  heading 'The yardstick on the GPU, in nanoseconds' davit davit-sleeping llvm
  for name in "${cases[@]}"; do
    for threads in 1 8 64; do row "$name $threads" timed/yardstick "$name" $threads 1000; done
  done
  if [ ${#cases[@]} -gt 1 ]; then
    row 'triad kernel' timed/triad
    printf "\n== CUDA's calls on Davit, in nanoseconds\n"
    on davit timed/calls || failures=$((failures + 1))
    if nvcc -O1 -arch=sm_90 timed/calls.cu -o timed/calls-nvcc 2>/dev/null; then
      printf "\n== The same on NVIDIA's runtime\n"
      timed/calls-nvcc
    fi
  fi
  printf '\n== Copies of %s MiB\n' $mib
  for library in davit llvm; do
    printf '%-6s' $library
    on $library timed/bandwidth $mib || if [ $library = davit ]; then failures=$((failures + 1)); fi
  done
}

on_the_cores() {
  local name threads size
  export DAVIT_DEVICES=cpu:4 CUDA_VISIBLE_DEVICES=
  heading "The yardstick on $(nproc) cores, in nanoseconds" davit llvm llvm-pooled
  for name in "${cases[@]}"; do
    for ((threads = 1; threads <= $(nproc); threads *= 2)); do
      row "$name $threads" timed/yardstick-cpu "$name" $threads 1000
    done
  done
  if [ ${#cases[@]} -gt 1 ]; then
    heading "Kernels with teams on $(nproc) cores, in nanoseconds" davit llvm-no-helpers
    while read -r name threads size _; do
      row "$name $threads $size" timed/parallel-cpu "$name" "$threads" "$size"
    done < <(tail -n +2 timed/parallel.tsv)
    printf '\n== CUDA kernels on the cores: the OpenMP loop and the kernel, in nanoseconds\n'
    for name in saxpy:1048576 saxpy:16777216 series:1048576 stencil:4096 product:1024; do
      printf '%-24s' $name
      on davit timed/kernels "${name%:*}" "${name#*:}" || failures=$((failures + 1))
    done
  fi
}

report() {
  grep -m 1 'model name' /proc/cpuinfo
  if on davit davit/bin/davit devices --devices cuda; then on_the_gpu; else
    echo 'Nothing was run on a GPU, which counts as a failure. To go without one, use --double.'
    failures=1
  fi
  on_the_cores
  printf '\n%s failed on Davit\n' $failures
  [ $failures = 0 ]
}

report | tee report.txt
