package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// request is what sbatch, srun and salloc ask for. A number that was not given is zero.
type request struct {
	name, dir, partition       string
	nodes, maxNodes            int
	tasks, tasksPerNode        int
	cpusPerTask, minCPUs       int
	memory, memoryPerCPU       quantity.Bytes
	limit                      time.Duration
	nodeList, exclude          string
	input, output, errorOutput string
	appends                    bool
	export                     string
	dependency, constraint     string
	signal                     string
	nice                       int
	image                      job.Image
	hold, exclusive, quiet     bool
	// ignored names the options that mean nothing here.
	ignored []string
}

// options is the table that the three share. A program puts its own rows before it.
func (r *request) options() []option {
	return slices.Concat([]option{
		{"J,job-name=NAME", "a name to show in listings", text(&r.name)},
		{"D,chdir=DIR", "the directory in which the job starts", text(&r.dir)},
		{"p,partition=ROOM", "run only in this room", text(&r.partition)},
		{"N,nodes=N", "the number of nodes", r.setNodes},
		{"n,ntasks=N", "the number of tasks", parsed(&r.tasks, parseCount)},
		{"ntasks-per-node=N", "the number of tasks on each node", parsed(&r.tasksPerNode, parseCount)},
		{"tasks-per-node=N", "", parsed(&r.tasksPerNode, parseCount)},
		{"c,cpus-per-task=N", "the number of CPUs for each task", parsed(&r.cpusPerTask, parseCount)},
		{"mincpus=N", "the least number of CPUs on each node", parsed(&r.minCPUs, parseCount)},
		{"mem=SIZE", "memory on each node, in megabytes or as in 2G; 0 is all of it", r.setMemory(&r.memory)},
		{"mem-per-cpu=SIZE", "memory for each CPU", r.setMemory(&r.memoryPerCPU)},
		{"exclusive[=WHO]", "share the nodes with no other job", on(&r.exclusive)},
		{"t,time=LIMIT", "the limit on run time, as minutes, HH:MM:SS or D-HH", parsed(&r.limit, parseLimit)},
		{"w,nodelist=NODES", "run on these nodes", text(&r.nodeList)},
		{"x,exclude=NODES", "keep off these nodes", text(&r.exclude)},
		{"C,constraint=FEATURES", "run only on nodes with all these features, as in a&b", text(&r.constraint)},
		{"i,input=FILE", "read standard input from a file", text(&r.input)},
		{"o,output=PATTERN", "write the output to a file", text(&r.output)},
		{"e,error=PATTERN", "write standard error to a file of its own", text(&r.errorOutput)},
		{"open-mode=MODE", "append to those files, or truncate them", parsed(&r.appends, parseOpenMode)},
		{"export=LIST", "the variables to pass on: ALL, NONE, NAME or NAME=value", text(&r.export)},
		{"d,dependency=LIST", "start after other jobs, as in afterok:12:13,afterany:14", text(&r.dependency)},
		{"signal=SIGNAL", "send a signal such as USR1@60, that many seconds before the job must end", text(&r.signal)},
		{"nice[=N]", "let other jobs go first", r.setNice},
		{"container-image=NAME", "the software that the job sees, from `nightgrid image list`", text(&r.image)},
		{"H,hold", "wait for `scontrol release`", on(&r.hold)},
		{"Q,quiet", "print no notes", on(&r.quiet)},
		{"gres=LIST", "", withoutGPUs}, {"G,gpus=N", "", withoutGPUs}, {"gpus-per-node=N", "", withoutGPUs},
		{"gpus-per-task=N", "", withoutGPUs}, {"gpus-per-socket=N", "", withoutGPUs},
	},
		silent("v,verbose", "s,oversubscribe", "get-user-env[=MODE]", "kill-on-invalid-dep=YES", "wait-all-nodes=N", "ignore-pbs", "use-min-nodes"),
		r.harmless("A,account=NAME", "q,qos=NAME", "reservation=NAME", "wckey=KEY", "comment=TEXT", "M,clusters=NAMES", "cluster=NAME", "hint=HINT", "time-min=TIME",
			"tmp=SIZE", "m,distribution=HOW", "contiguous", "cpu-freq=HOW", "mem-bind=HOW", "threads-per-core=N", "cores-per-socket=N", "sockets-per-node=N",
			"ntasks-per-core=N", "ntasks-per-socket=N", "B,extra-node-info=SHAPE", "S,core-spec=N", "thread-spec=N", "switches=N", "network=HOW", "profile=WHAT",
			"acctg-freq=HOW", "propagate[=LIMITS]", "prefer=FEATURES", "priority=N", "spread-job", "k,no-kill[=OFF]", "delay-boot=TIME", "mcs-label=NAME",
			"power=HOW", "cluster-constraint=FEATURES", "gres-flags=HOW", "gpu-bind=HOW", "gpu-freq=HOW"),
		refused(noGPUs, "cpus-per-gpu=N", "mem-per-gpu=SIZE", "ntasks-per-gpu=N"),
		refused("nothing counts licences here; limit the tasks that run at once with --array=LIST%N", "L,licenses=LIST"),
		refused("a job runs as whoever submits it; submit it as that user", "uid=USER", "gid=GROUP"),
		refused("a job is not cancelled for being late; give it --time", "deadline=TIME"),
		refused("tasks do not share CPUs; ask for fewer tasks", "O,overcommit"),
		refused("add the image with `nightgrid image add`, and name it with --container-image", "container=BUNDLE"),
		refused("there are no burst buffers; jobs see the head's files", "bb=SPEC", "bbf=FILE"),
		refused("name the nodes with --nodelist", "F,nodefile=FILE"),
		refused("nodes are not restarted for a job; remove the option", "reboot"),
	)
}

// harmless options are accepted with a note.
func (r *request) harmless(specs ...string) []option {
	table := rows(specs, nil)
	for i := range table {
		table[i].set = func(string) error {
			r.ignore(table[i].form().String())
			return nil
		}
	}
	return table
}

func (r *request) ignore(what string) {
	if !slices.Contains(r.ignored, what) {
		r.ignored = append(r.ignored, what)
	}
}

// note tells what was ignored. It comes after the job's id, where a client may read both streams as one.
func (r *request) note(c *call) {
	if len(r.ignored) > 0 && !r.quiet {
		c.say("note: ignored, as it means nothing here: %s", strings.Join(r.ignored, ", "))
	}
}

const noGPUs = "jobs get no GPUs or other generic resources here; remove the option to run on CPUs"

func withoutGPUs(value string) error {
	if count := value[strings.LastIndex(value, ":")+1:]; count == "0" && !strings.Contains(value, ",") || value == "" || strings.EqualFold(value, "none") {
		return nil
	}
	return &refusal{errors.New(noGPUs)}
}

func (r *request) setNodes(value string) (err error) {
	least, most, ranged := strings.Cut(value, "-")
	if r.nodes, err = parseCount(least); err != nil || !ranged {
		r.maxNodes = r.nodes
		return err
	}
	if r.maxNodes, err = parseCount(most); err == nil && r.maxNodes < r.nodes {
		return fmt.Errorf("%s runs backwards", value)
	}
	return err
}

// setMemory lets the later of --mem and --mem-per-cpu count.
func (r *request) setMemory(place *quantity.Bytes) func(string) error {
	return func(value string) error {
		r.memory, r.memoryPerCPU = 0, 0
		return parsed(place, parseMemory)(value)
	}
}

func (r *request) setNice(value string) (err error) {
	if r.nice, err = strconv.Atoi(cmp.Or(value, "100")); err != nil {
		return fmt.Errorf("%.40q is not a whole number", value)
	}
	return nil
}

func parseOpenMode(value string) (appends bool, err error) {
	if !abbreviates(value, "append", "truncate") {
		return false, fmt.Errorf("%.40q is neither append nor truncate", value)
	}
	return strings.EqualFold(value[:1], "a"), nil
}

// submission is the job without its command and its streams.
func (r *request) submission(c *call) (s api.Submission, err error) {
	s = api.Submission{Name: r.name, Seconds: r.limit.Seconds(), Image: r.image}
	s.Hold, s.Signal, s.Priority = r.hold, r.signal, -max(-api.MaxPriority, min(r.nice, api.MaxPriority))
	if err := cmp.Or(r.await(&s), r.place(c, &s)); err != nil {
		return s, err
	}
	if strings.ContainsAny(r.constraint, "|[*(") {
		return s, errors.New("--constraint: choices and counts are not supported; name features that a node must all have, as in a&b")
	} else if r.constraint != "" {
		s.Features = api.Convert[job.Feature](strings.Split(r.constraint, "&"))
	}
	if err := cli.Locate(c.cmd, &s, cmp.Or(r.dir, ".")); err != nil {
		return s, err
	}
	s.Env = exported(r.export, s.Env)
	r.shape(&s)
	return s, nil
}

// exported applies --export. Of repeated names, the last counts.
func exported(list string, own []api.Text) (env []api.Text) {
	wanted := strings.Split(cmp.Or(list, "ALL"), ",")
	if slices.ContainsFunc(wanted, func(item string) bool { return strings.EqualFold(item, "ALL") }) {
		env = own
	} else {
		// In place of a login, which a node cannot run.
		wanted = append([]string{"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG"}, wanted...)
	}
	for _, item := range wanted {
		name, value, given := strings.Cut(item, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			env = setVariable(env, name, value)
		}
	}
	return env
}

func setVariable(env []api.Text, name, value string) []api.Text {
	return append(slices.DeleteFunc(env, func(pair api.Text) bool { return strings.HasPrefix(string(pair), name+"=") }), api.Text(name+"="+value))
}
