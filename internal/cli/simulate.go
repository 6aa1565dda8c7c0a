package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"nightgrid/internal/api"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
	"nightgrid/scheduler/simulator"
	"nightgrid/scheduler/workload"
)

type simulateOptions struct {
	simulator.Options
	history, sample, singleNode bool
	hours                       []room.Hours
	bandwidth                   quantity.Bytes
	seed                        int
}

func simulateCommand() *cobra.Command {
	var o simulateOptions
	cmd := listing("simulate FILE", "Try the scheduler on a job log, a recorded workflow or a task matrix", o.simulate, showResult)
	oneFile := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if !o.history && !o.sample {
			return oneFile(cmd, args)
		} else if len(args) > 0 || o.history && o.sample {
			return &usageError{errors.New("give only one of a file, --history and --sample")}
		}
		return nil
	}
	flags := cmd.Flags()
	Option(cmd, &o.Policy, simulator.ParsePolicy, "policy", "the `name` of the policy: default, or fcfs, easy, min-min or heft to compare with")
	Option(cmd, &o.Without, parseAbilities, "without", "leave these `parts` out of the default policy: rooms, io, replanning, sleep")
	Option(cmd, &o.Rooms, workload.ParseMachines, "machines", "the `rooms`, such as 20x4@1.5+10x2,30x4 for COUNTxCPUS@SPEED (default: what suits the file)")
	Option(cmd, &o.bandwidth, quantity.ParseRate, "bandwidth", "the `rate` of each room's network, such as 112M/s")
	Option(cmd, &o.hours, room.ParseHours, "hours", "the `lessons` of every room, such as \"Mon-Fri 07:30-18:00\"; time starts on a Monday at 00:00")
	Option(cmd, &o.Lose, number(0, 1), "lose", "the `share` of the nodes that die for good, such as 10%")
	Option(cmd, &o.FailEvery, parseFailEvery, "fail-every", "the mean `time` between a node's failures, each of ten minutes")
	Option(cmd, &o.Error, number(1, 1000), "error", "make each estimate wrong by a `factor` of up to this")
	Option(cmd, &o.Load, number(0.01, 100), "load", "let the jobs arrive this many `times` as fast")
	Option(cmd, &o.Memory, quantity.ParseBytes, "job-memory", "the `size` that a job has to save for each of its CPUs (default 1G)")
	flags.BoolVar(&o.FullQueue, "full-queue", false, "submit jobs as fast as they are needed, and measure utilisation until they run out")
	flags.BoolVar(&o.singleNode, "single-node", false, "take only the jobs that fit one node")
	flags.IntVar(&o.seed, "seed", 0, "the `number` from which faults, errors and the sample are drawn")
	flags.BoolVar(&o.history, "history", false, "in place of a file, take the head's finished jobs and its nodes")
	flags.BoolVar(&o.sample, "sample", false, "in place of a file, make up a week of mixed jobs in four rooms")
	return cmd
}

// number reads 0.1 and 10% alike.
func number(least, most float64) func(string) (float64, error) {
	return func(text string) (float64, error) {
		digits, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
		value, err := strconv.ParseFloat(strings.TrimRight(digits, " x"), 64)
		if percent {
			value /= 100
		}
		if within := value >= least && value <= most; err != nil || !within {
			return 0, fmt.Errorf("%.40q is not a number from %v to %v; write it like 0.5 or 50%%", text, least, most)
		}
		return value, nil
	}
}

func parseFailEvery(text string) (time.Duration, error) {
	span, err := quantity.ParseDuration(text)
	if err == nil && span < time.Minute {
		err = errors.New("nothing would get done; write 1m or more")
	}
	return span, err
}

func parseAbilities(text string) (abilities scheduler.Ability, err error) {
	known := map[string]scheduler.Ability{"rooms": scheduler.RoomChoice, "io": scheduler.IOAwareness, "replanning": scheduler.Waiting | scheduler.Moving, "sleep": scheduler.Sleeping}
	for word := range strings.FieldsSeq(strings.ToLower(strings.ReplaceAll(text, ",", " "))) {
		if known[word] == 0 {
			return 0, fmt.Errorf("there is no part %.40q; write rooms, io, replanning or sleep", word)
		}
		abilities |= known[word]
	}
	return abilities, nil
}

func (o *simulateOptions) simulate(cmd *cobra.Command, args []string) (simulator.Result, error) {
	o.Seed = uint64(o.seed)
	work, err := o.load(cmd, args)
	switch {
	case err != nil:
		return simulator.Result{}, err
	case o.Rooms == nil:
		o.Rooms = work.Rooms
	case work.Matrix:
		return simulator.Result{}, &usageError{errors.New("a task matrix has its own machines; leave out --machines")}
	}
	for i := range o.Rooms {
		o.Rooms[i].Hours, o.Rooms[i].Bandwidth = o.hours, cmp.Or(o.bandwidth, o.Rooms[i].Bandwidth, work.Rooms[0].Bandwidth)
	}
	if o.singleNode {
		if work, err = work.SingleNode(o.Rooms); err != nil {
			return simulator.Result{}, err
		}
	}
	if work.Skipped > 0 {
		Say(cmd, "jobs left out for having no run time or no processors: %d", work.Skipped)
	}
	if shown := time.Now(); term.IsTerminal(int(os.Stderr.Fd())) {
		o.Progress = func(ended, all int) {
			if time.Since(shown) > time.Second {
				shown = time.Now()
				fmt.Fprintf(cmd.ErrOrStderr(), "%d of %d tasks\r", ended, all)
			}
		}
		defer fmt.Fprint(cmd.ErrOrStderr(), "\x1b[K")
	}
	result, err := simulator.Run(cmd.Context(), work, o.Options)
	if left := result.Refused + result.Unfinished; left > 0 {
		Say(cmd, "the figures leave out tasks that are larger than every room, or longer than it stays free: %d", left)
	}
	return result, err
}

func (o *simulateOptions) load(cmd *cobra.Command, args []string) (*workload.Workload, error) {
	switch {
	case o.sample:
		return workload.Sample(o.Seed), nil
	case o.history:
		return loadHistory(cmd)
	}
	file, err := os.Open(args[0])
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return workload.Read(file, args[0])
}

func loadHistory(cmd *cobra.Command) (*workload.Workload, error) {
	client := connect(cmd)
	tasks, err := client.History(cmd.Context())
	if err != nil {
		return nil, err
	}
	nodes, err := client.Nodes(cmd.Context())
	if nodes = slices.DeleteFunc(nodes, func(n api.Node) bool { return n.CPUs == 0 }); err != nil || len(tasks) == 0 || len(nodes) == 0 {
		return nil, cmp.Or(err, errors.New("the head has no finished job of yours, or no node; run some jobs first, or name a file"))
	}
	log := make([]workload.Logged, len(tasks))
	for i, task := range tasks {
		log[i] = workload.Logged{At: task.Submitted.Sub(tasks[0].Submitted), Run: seconds(task.Seconds), Time: seconds(task.Limit), CPUs: task.CPUs, User: task.UID, Program: task.Name}
	}
	work := workload.FromLog(log, false)
	for _, node := range nodes {
		at := slices.IndexFunc(work.Rooms, func(r workload.Room) bool { return r.Name == node.Room })
		if at < 0 {
			at, work.Rooms = len(work.Rooms), append(work.Rooms, workload.Room{Name: node.Room})
		}
		work.Rooms[at].Machines = append(work.Rooms[at].Machines, workload.Machine{CPUs: node.CPUs, Speed: cmp.Or(node.Speed, 1)})
	}
	return work, nil
}

func showResult(cmd *cobra.Command, r simulator.Result) error {
	var rows labelled
	rows.add("Policy", string(r.Policy))
	rows.add("Tasks", strconv.Itoa(r.Tasks))
	rows.add("Mean bounded slowdown", fmt.Sprintf("%.2f", r.Slowdown))
	rows.add("Mean wait", roughly(r.MeanWait))
	rows.add("Longest wait", roughly(r.MaxWait))
	rows.add("Mean response", roughly(r.MeanResponse))
	rows.add("Makespan", fmt.Sprintf("%s (%.1f s)", roughly(r.Makespan), r.Makespan))
	rows.add("Utilisation", fmt.Sprintf("%.1f %%", 100*r.Utilisation))
	rows.add("Thrown away", fmt.Sprintf("%.2f %%", 100*r.ThrownAway))
	if r.Refused > 0 {
		rows.add("Work refused", fmt.Sprintf("%.1f %%", 100*r.RefusedWork))
	}
	rows.add("Load balance", fmt.Sprintf("%.3f", r.Balance))
	rows.add("Attempts slept", unlessZero(r.Slept))
	rows.add("Attempts lost", unlessZero(r.Lost))
	rows.add("Attempts moved", unlessZero(r.Moved))
	rows.add("Timed out", unlessZero(r.TimedOut))
	return table(cmd.OutOrStdout(), rows)
}
