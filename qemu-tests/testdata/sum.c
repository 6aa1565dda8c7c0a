// Sums the numbers from 1 to 1000 across the ranks, and counts the machines that they are on.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// Before 4.2, MPICH over UCX hangs in MPI_Finalize if a rank answers another's farewell
// before it has sent its own. So every pair talks, and then all meet outside MPI, in a file.
static void part_together(const char *name, int size) {
	char out[size], in[size];
	struct stat met;

	MPI_Alltoall(out, 1, MPI_CHAR, in, 1, MPI_CHAR, MPI_COMM_WORLD);
	FILE *file = fopen(name, "a");
	if (!file || fputc('.', file) == EOF || fclose(file))
		abort();
	while (stat(name, &met) || met.st_size < size)
		usleep(10000);
}

int main(int argc, char **argv) {
	int rank, size, local, machines;
	long part = 0, sum;
	MPI_Comm machine;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
	MPI_Comm_rank(machine, &local);
	MPI_Comm_free(&machine);
	local = local == 0;
	for (long n = rank + 1; n <= 1000; n += size)
		part += n;
	MPI_Reduce(&part, &sum, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
	MPI_Reduce(&local, &machines, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks on %d machines: %ld\n", size, machines, sum);
	if (argc > 1)
		part_together(argv[1], size);
	return MPI_Finalize();
}
