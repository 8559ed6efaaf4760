! Fortran's own datatypes, pairs and MPI_IN_PLACE.
program checks
#ifdef F08
  use mpi_f08
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: rank, ranks, error, integers(2)
  real :: reals(2)
  double precision :: doubles(2), total
  complex :: number
  logical :: truth

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)

  call MPI_Allreduce(rank + 0.5d0, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  if (total /= ranks**2 / 2d0) error stop 'sum'
  number = cmplx(1, rank)
  call MPI_Allreduce(MPI_IN_PLACE, number, 1, MPI_COMPLEX, MPI_SUM, MPI_COMM_WORLD, error)
  if (number /= cmplx(ranks, ranks * (ranks - 1) / 2)) error stop 'complex sum'

  ! Ranks 0 and 1 tie, and the lower index wins.
  integers = [rank / 2, 100 - rank]
  reals = integers
  doubles = integers * [-1, 1]
  call MPI_Allreduce(MPI_IN_PLACE, integers, 1, MPI_2INTEGER, MPI_MINLOC, MPI_COMM_WORLD, error)
  call MPI_Allreduce(MPI_IN_PLACE, reals, 1, MPI_2REAL, MPI_MINLOC, MPI_COMM_WORLD, error)
  call MPI_Allreduce(MPI_IN_PLACE, doubles, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, MPI_COMM_WORLD, error)
  if (any(integers /= [0, 99] .or. reals /= [0, 99] .or. doubles /= [0, 99])) error stop 'pairs'

  truth = rank == 1
  call MPI_Allreduce(MPI_IN_PLACE, truth, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, error)
  if (.not. truth) error stop 'or'
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
