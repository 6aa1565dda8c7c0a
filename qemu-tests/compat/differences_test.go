package compat

import (
	"regexp"
	"slices"
	"strings"

	"nightgrid/internal/lab/labtest"
)

// difference is a row of the table in docs/slurm.md.
type difference struct {
	docs     string // words of that row
	commands string // a pattern for those that show it
	// excuse takes that one difference out of two results.
	excuse func(slurm, ours *labtest.Result)
}

// instead excuses all of a result, if ours is the one that the docs promise.
func instead(status int, pattern string) func(slurm, ours *labtest.Result) {
	return func(slurm, ours *labtest.Result) {
		if ours.Status == status && regexp.MustCompile(pattern).MatchString(ours.Stdout+ours.Stderr) {
			*slurm = *ours
		}
	}
}

func without(pattern string) func(slurm, ours *labtest.Result) {
	return func(slurm, ours *labtest.Result) {
		for _, text := range []*string{&slurm.Stdout, &slurm.Stderr, &ours.Stdout, &ours.Stderr} {
			*text = regexp.MustCompile("(?m)"+pattern).ReplaceAllString(*text, "")
		}
	}
}

func inOtherWords(slurm, ours *labtest.Result) {
	if program, _, _ := strings.Cut(slurm.Stderr, ":"); slurm.Status != 0 && strings.HasPrefix(ours.Stderr, program+": error: ") {
		slurm.Stderr = ours.Stderr
	}
}

func inAnyOrder(slurm, ours *labtest.Result) {
	slurm.Stdout, ours.Stdout = sorted(slurm.Stdout), sorted(ours.Stdout)
}

func sorted(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }

func wordForWord(slurm, ours *labtest.Result) {
	for _, text := range []*string{&slurm.Stdout, &ours.Stdout} {
		*text = strings.Join(strings.Fields(*text), " ")
	}
}

func differences() []difference {
	const showJob, variables = `^scontrol .*show job \d`, `^cat (task|slurm-5)`
	return []difference{
		{"`--version`", "--version", instead(0, `^slurm 22\.05\.8\n$`)},
		{"Errors name the cause and the fix", "sbatch|squeue -j abc", inOtherWords},
		{"A job that could never start", `-c 65|-n 65|-N 2|afterok:99999|=512K|=1500K`, instead(1, `no (node|room) has|there is no job 99999|no program starts in`)},
		{"A job that could never start", `^ls slurm`, without(`^slurm-#0008.out\n`)},
		{"`--time=-5`", `--time=-5`, instead(255, "Invalid --time")},
		{"`--time=-5`", `^ls slurm`, without(`^slurm-#0014.out\n`)},
		{"`--gres`", `--gres`, instead(255, "--gres is not supported")},
		{"A script with Windows line ends", `^sbatch crlf`, instead(0, "^Submitted batch job")},
		{"A script with Windows line ends", `^ls slurm`, without(`^slurm-#other.out\n`)},
		{"An array of more than 1,001", `--array=0-1001`, instead(0, "^Submitted batch job")},
		{"An array of more than 1,001", `^ls slurm`, without(`^slurm-#other_\d+.out\n`)},
		{"`--mem=1.5G`", `=1\.5G|=2GiB`, instead(0, `MinMemoryNode=(1536M|2G)\n`)},
		{"`--test-only`", `--test-only`, instead(0, "would be accepted")},
		{"A job without `--mem`", `--mem=0`, without(`,mem=16000M`)},
		{"A job without `--mem`", showJob, without(`,mem=\w+|MinMemory\w+=\w+`)},
		{"A job without `--mem`", variables, without(`^SLURM_MEM_PER_CPU=100\n`)},
		{"A dependency that can no longer be met", `^squeue -h -o '%i %t %r'`, without(`^#0047 PD DependencyNeverSatisfied\n`)},
		{"The order of an array's running tasks", `^squeue.*-j 46|^squeue -h -o '%i %t %r'`, inAnyOrder},
		{"`scancel -v`", `^scancel -v`, without(`^.*already completing or completed\n`)},
		{"`slurmstepd`", `^cat slurm-45`, without(`^slurmstepd.*CANCELLED AT.*\n`)},
		{"`sacct` always works", `^sacct`, instead(0, `^JobID +JobName +Partition +Account +AllocCPUS +State +ExitCode \n`)},
		{"`scontrol show job`", showJob, without(`\b(Priority|MCS_label|AccrueTime|SuspendTime|SecsPreSuspend|LastSchedEval|Scheduler|AllocNode:Sid|ReqB:S:C:T|Socks/Node|` +
			`NtasksPerN:B:S:C|CoreSpec|MinTmpDiskNode|DelayBoot|Contiguous|Licenses|Network|Power)=\S*`)},
		{"`scontrol show job`", `^scontrol show job 46$`, without(`_(4294967294|3)\.out`)},
		{"`scontrol show job`", showJob, wordForWord},
		{"`SLURM_CONF`", variables, without(`^(SLURM_(CONF|CLUSTER_NAME|NODE_ALIASES|TASK_PID|TOPOLOGY_\w+|WORKING_CLUSTER|UMASK|LAUNCH_NODE_IPADDR|SRUN_COMM_\w+|STEP_LAUNCHER_PORT|\w+_PACK_GROUP_0)|SRUN_DEBUG)=.*\n`)},
	}
}
