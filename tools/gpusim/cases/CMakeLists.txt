add_executable(gpusim_cases
  collectives.cu host_faults.cu instructions.cu kernel_faults.cu libraries.cu main.cu)
target_link_libraries(gpusim_cases PRIVATE costate_cuda_settings)

# Passes if the output, followed by the exit status, matches `expected`.
function(gpusim_add_run name arguments expected)
  add_test(NAME gpusim.${name} COMMAND sh -c
    "\"$0\" --devices 3 --pedantic --patience 1 ${arguments} 2>&1; echo \"status $?\""
    $<TARGET_FILE:gpusim> $<TARGET_FILE:gpusim_cases>)
  set_tests_properties(gpusim.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

# A correct program, under the simulator's options that follow its name.
function(gpusim_add_correct name)
  list(JOIN ARGN " " options)
  gpusim_add_run(${name} "${options} \"$1\" ${name}" "^ok\nstatus 0")
endfunction()

# Each of the cases with its fault, which must end as `expected`, and repaired.
function(gpusim_add_twins expected)
  foreach(name ${ARGN})
    gpusim_add_run(${name}.faulty "\"$1\" ${name} faulty" "${expected}")
    gpusim_add_correct(${name})
  endforeach()
endfunction()

function(gpusim_add_fault kind)
  gpusim_add_twins("fault: ${kind}.*status 86" ${ARGN})
endfunction()

gpusim_add_fault("out of bounds: 4 bytes at 0x.*kernel .*copy_at.*thread" out_of_bounds before_bounds)
gpusim_add_fault("out of bounds" shared_bounds local_bounds)
gpusim_add_fault("uninitialised read" shared_unwritten unwritten_through_copy)
gpusim_add_fault("misaligned access" misaligned)
gpusim_add_fault("device access to host memory" host_pointer)
gpusim_add_fault("host access to device memory" host_dereference)
gpusim_add_fault("no peer access" peer_direction)
gpusim_add_fault("use after free" use_after_free pinned_after_free)
gpusim_add_fault("double free" free_twice)
gpusim_add_fault("invalid free" free_middle)
gpusim_add_fault("wrong copy direction" copy_direction)
gpusim_add_fault("overlapping copy" copy_overlap)
gpusim_add_fault("shared memory race"
  shared_read_early shared_write_early shared_within_warp shared_half_warps)
gpusim_add_fault("race within a block" global_within_block)
gpusim_add_fault("race between blocks" block_race block_fence block_overwrite block_bytes)
gpusim_add_fault("race between streams"
  write_after_reads unfinished_memset early_async_free graph_race cublas_race)
gpusim_add_fault("deadlock" warp_deadlock)
gpusim_add_fault("divergent warp instruction" own_mask warp_matrices)
gpusim_add_fault("overlapping matrix" matrix_stride)
gpusim_add_fault("divergent barrier" divergent_barrier)
gpusim_add_fault("failed assertion: holds" assertion)
gpusim_add_fault("trap" trap)
gpusim_add_fault("invalid handle" dead_stream)
gpusim_add_fault("foreign stream" foreign_stream foreign_event)
gpusim_add_fault("foreign handle" cublas_device)
gpusim_add_fault("invalid cuBLAS argument" cublas_stride)
gpusim_add_fault("launch limit" launch_bounds grid_limit empty_grid)
gpusim_add_fault("shared memory limit" shared_opt_in)
gpusim_add_fault("illegal during capture" capture_unjoined capture_synchronises capture_allocates)
gpusim_add_fault("NCCL mismatch" nccl_count nccl_type nccl_operator)
gpusim_add_fault("absent rank" nccl_ungrouped)
gpusim_add_fault("invalid NCCL usage" nccl_shared_device)
gpusim_add_fault("NCCL call in progress" nccl_stream_in_progress nccl_call_in_progress)
gpusim_add_fault("blocking call during a collective" pedantic_allocation pedantic_synchronisation)
gpusim_add_twins("unsupported: .*status 87" unknown_instruction unknown_entry_point)
gpusim_add_twins("warning: leak: 24 bytes.*status 0" leak)
gpusim_add_twins("expectation failed.*status 1" stale_pinned)

gpusim_add_correct(sum_order_varies)
gpusim_add_correct(product_order_varies)
gpusim_add_correct(second_allocation_fails --fail-allocation 2)
gpusim_add_correct(collective_fails --fail-collective 2)
gpusim_add_correct(thread_dies --kill-rank 1 --at-collective 2)
gpusim_add_correct(process_dies --kill-rank 1 --at-collective 2)
gpusim_add_run(printf "\"$1\" intrinsics" "printed -1 2.5 1099511627776%")
gpusim_add_run(report "--report counts.json \"$1\" counted && cat counts.json"
  "\"allocations\":2,\"bytes_copied\":1152,.*strided.*\"launches\":1,.*\"global\":2,\"shared\":2,.*\"global_sectors\":36,\"bank_conflicts\":62")

# These hold on hardware too, so where there is some they test the simulator's expectations.
foreach(name arithmetic intrinsics warp_matrices thrust_algorithms cublas_products)
  costate_add_gpu_test(cuda.${name} 1 gpusim_cases ${name})
endforeach()
costate_add_gpu_test(cuda.ranks_in_threads 2 gpusim_cases ranks_in_threads)
costate_add_gpu_test(cuda.ranks_in_processes 2 gpusim_cases ranks_in_processes)
costate_add_gpu_test(cuda.other_collectives 3 gpusim_cases other_collectives)
