/* A SPANK plugin that notes when each hook reaches it. With one copy before gpuacct in
 * plugstack.conf and one after, the difference is gpuacct's time. Build it with -DNAME and -DLOG. */
#include <slurm/spank.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define PLUGIN(name) SPANK_PLUGIN(name, 1)
#define TEXT(name) #name
#define STRING(name) TEXT(name)
PLUGIN(NAME)

static int note(const char *hook)
{
	struct timespec arrived, left;
	clock_gettime(CLOCK_MONOTONIC, &arrived);
	FILE *log = fopen(LOG, "a");
	if (log) {
		clock_gettime(CLOCK_MONOTONIC, &left);
		fprintf(log, "%d %s %s %lld %lld\n", getpid(), hook, STRING(NAME),
			arrived.tv_sec * 1000000000LL + arrived.tv_nsec, left.tv_sec * 1000000000LL + left.tv_nsec);
		fclose(log);
	}
	return 0;
}

__attribute__((constructor)) static void loaded(void) { note("load"); }
int slurm_spank_job_prolog(spank_t spank, int count, char **words) { return note("prolog"); }
int slurm_spank_init(spank_t spank, int count, char **words) { return note("init"); }
int slurm_spank_task_post_fork(spank_t spank, int count, char **words) { return note("post_fork"); }
int slurm_spank_task_exit(spank_t spank, int count, char **words) { return note("task_exit"); }
int slurm_spank_job_epilog(spank_t spank, int count, char **words) { return note("epilog"); }
