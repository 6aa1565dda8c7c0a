package slurm

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/quantity"
)

// torque reads qsub's options into a batch.
type torque struct {
	*batch
	join, shell, arguments string
	variables              []string
	allVariables, mute     bool
	// total is memory for the whole job.
	total quantity.Bytes
}

func (t *torque) options() []option {
	return slices.Concat([]option{
		{"N=NAME", "a name to show in listings", text(&t.name)},
		{"l=LIST", "resources, as in nodes=1:ppn=4,walltime=2:00:00,mem=4gb", t.setResources},
		{"q=ROOM", "run only in this room", func(value string) error { t.partition, _, _ = strings.Cut(value, "@"); return nil }},
		{"o=PATH", "the file, or the directory, for the output", text(&t.output)},
		{"e=PATH", "the file, or the directory, for standard error", text(&t.errorOutput)},
		{"j=oe", "put both in the output's file, or with eo in the other", text(&t.join)},
		{"t=LIST", "run one task for each number, as in 1-100%4", t.setArray}, {"J=LIST", "", t.setArray},
		{"d=DIR", "the directory in which the job starts, in place of your home", text(&t.dir)}, {"w=DIR", "", text(&t.dir)},
		{"V", "pass on all variables", on(&t.allVariables)},
		{"v=LIST", "pass on these, as in A,B=1", func(value string) error { t.variables = append(t.variables, value); return nil }},
		{"S=SHELL", "what runs the script", text(&t.shell)},
		{"F=ARGUMENTS", "the script's arguments", text(&t.arguments)},
		{"W=depend=LIST", "start after other jobs, as in depend=afterok:12", t.setAttribute},
		{"h", "wait for `scontrol release`", on(&t.hold)},
		{"a=TIME", "start no earlier than [[[YYYY]MM]DD]hhmm", parsed(&t.begin, parseTorqueTime)},
		{"r=y|n", "whether the job may start again", parsed(&t.noRequeue, func(value string) (bool, error) { return strings.EqualFold(value, "n"), nil })},
		{"m=abe", "send mail when it aborts, begins or ends", t.setMailLetters},
		{"M=ADDRESSES", "whom to send it to", list(&t.mail.Mail)},
		{"A=NAME", "a name to show in listings", text(&t.account)},
		{"z", "print no id", on(&t.mute)},
		{"n", "", on(&t.exclusive)},
	},
		t.harmless("k=KEEP", "c=CHECKPOINTS", "p=PRIORITY", "f", "b=SECONDS"),
		refused("use `srun --pty bash`", "I", "X", "x"), refused("a job runs as whoever submits it", "u=USER", "P=USER"),
		refused("start the lines with #PBS", "C=PREFIX"),
	)
}

func (t *torque) setResources(list string) (err error) {
	for item := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(item), "=")
		switch name = strings.ToLower(name); name {
		case "nodes", "select":
			err = t.setChunks(name == "select", value)
		case "walltime":
			t.limit, err = parseWalltime(value)
		case "procs":
			t.tasks, err = parseCount(value)
		case "ncpus":
			t.cpusPerTask, err = parseCount(value)
		case "mem":
			t.total, err = parseTorqueSize(value)
		case "pmem":
			t.memoryPerCPU, err = parseTorqueSize(value)
		case "feature":
			t.constraint = strings.ReplaceAll(value, ":", "&")
		case "vmem", "pvmem", "cput", "pcput", "file", "qos", "place", "nice", "":
			t.ignore("-l " + name)
		default:
			err = &refusal{fmt.Errorf("there is no resource %.40s here; use nodes, ppn, procs, ncpus, select, walltime, mem, pmem or feature", name)}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// setChunks reads 2:ppn=4:fast, and PBS Pro's 2:ncpus=4:mem=8gb.
func (t *torque) setChunks(pro bool, value string) (err error) {
	if strings.Contains(value, "+") {
		return &refusal{errors.New("a job's nodes are alike; ask for one kind, as in nodes=2:ppn=4")}
	}
	var cpus, ranks int
	t.nodes = 1
	for i, item := range strings.Split(value, ":") {
		switch name, amount, given := strings.Cut(strings.ToLower(item), "="); {
		case i == 0 && strings.Trim(item, "0123456789") == "":
			t.nodes, err = parseCount(item)
		case i == 0 && !given:
			t.nodeList = item
		case name == "ppn" || name == "ncpus":
			cpus, err = parseCount(amount)
		case name == "mpiprocs":
			ranks, err = parseCount(amount)
		case name == "mem":
			t.memory, err = parseTorqueSize(amount)
		case name == "ompthreads":
			t.ignore("-l " + name)
		case !given:
			t.constraint = strings.TrimPrefix(t.constraint+"&"+name, "&")
		default:
			err = &refusal{fmt.Errorf("nodes have no %.40s here; remove it", name)}
		}
		if err != nil {
			return err
		}
	}
	if t.maxNodes, t.tasksPerNode = t.nodes, cpus; pro {
		t.tasksPerNode, t.cpusPerTask, t.minCPUs = max(1, ranks), max(1, cpus/max(1, ranks)), cpus
	}
	return nil
}

// settle shares the job's memory out, once its nodes are known.
func (t *torque) settle() {
	switch {
	case t.total > 0 && t.nodes == 0 && t.tasks > 1:
		t.memoryPerCPU = max(quantity.MiB, t.total/quantity.Bytes(t.tasks))
	case t.total > 0:
		t.memory = t.total / quantity.Bytes(max(1, t.nodes))
	}
	if t.memory > 0 {
		t.memoryPerCPU = 0
	}
}

// parseWalltime reads seconds, with minutes, hours and days before them.
func parseWalltime(value string) (time.Duration, error) {
	parts := strings.Split(value, ":")
	slices.Reverse(parts)
	total, ok := sum(parts, []time.Duration{time.Second, time.Minute, time.Hour, day})
	if !ok {
		return 0, fmt.Errorf("%.40q is not a time of up to ten years; write it like 2:30:00", value)
	}
	return total, nil
}

func parseTorqueSize(value string) (quantity.Bytes, error) {
	if bytes, err := strconv.ParseInt(strings.TrimSuffix(strings.ToLower(value), "b"), 10, 64); err == nil && bytes > 0 {
		return quantity.Bytes(bytes), nil
	}
	return quantity.ParseBytes(value)
}

func parseTorqueTime(value string) (time.Time, error) {
	const whole = "200601021504"
	digits, _, _ := strings.Cut(value, ".")
	now := time.Now()
	if len(digits) >= 4 && len(digits) <= len(whole) && len(digits)%2 == 0 {
		if at, err := time.ParseInLocation(whole, now.Format(whole)[:len(whole)-len(digits)]+digits, now.Location()); err == nil && at.Before(now.Truncate(time.Minute)) {
			// The first part that was left out moves on.
			next := map[int][3]int{4: {0, 0, 1}, 6: {0, 1, 0}, 8: {1, 0, 0}}[len(digits)]
			return at.AddDate(next[0], next[1], next[2]), nil
		} else if err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time; write it like 1800 or 202701311800", value)
}

func (t *torque) setAttribute(value string) error {
	switch name, rest, _ := strings.Cut(value, "="); strings.ToLower(name) {
	case "depend":
		t.dependency = strings.ReplaceAll(slurmIDs(rest), "array", "")
	case "group_list", "x":
		t.ignore("-W " + name)
	default:
		return &refusal{fmt.Errorf("%.40s means nothing here; only depend does", name)}
	}
	return nil
}

// slurmIDs turns 12.server into 12, 12[] into 12 and 12[3] into 12_3.
func slurmIDs(list string) string {
	list = regexp.MustCompile(`[.@][^:, ]*|\[\]`).ReplaceAllString(list, "")
	return regexp.MustCompile(`\[(\d+)\]`).ReplaceAllString(list, "_$1")
}

func (t *torque) setMailLetters(letters string) error {
	t.mail.On = nil
	for _, letter := range letters {
		if event, known := map[rune]api.JobEvent{'a': api.Fails, 'f': api.Fails, 'b': api.Begins, 'e': api.Ends}[letter]; known {
			t.mail.On = append(t.mail.On, event)
		} else if letter != 'n' && letter != 'p' && letter != ',' {
			return fmt.Errorf("%.40q has other letters than a, b, e and n", letters)
		}
	}
	return nil
}
