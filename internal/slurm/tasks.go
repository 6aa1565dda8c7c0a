package slurm

import (
	"cmp"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/room"
	"nightgrid/internal/slurm/hostlist"
)

// lingers is how long squeue and scontrol know a job after its end: Slurm's MinJobAge.
const lingers = 5 * time.Minute

// state is one of Slurm's, by its code.
type state string

// stateNames has those that never occur here too, since clients ask for them.
const stateNames = `PD=PENDING R=RUNNING CG=COMPLETING CD=COMPLETED CA=CANCELLED F=FAILED TO=TIMEOUT OOM=OUT_OF_MEMORY S=SUSPENDED NF=NODE_FAIL PR=PREEMPTED
	BF=BOOT_FAIL DL=DEADLINE CF=CONFIGURING RS=RESIZING RD=RESV_DEL_HOLD RQ=REQUEUED RF=REQUEUE_FED RH=REQUEUE_HOLD RV=REVOKED SI=SIGNALING SE=SPECIAL_EXIT SO=STAGE_OUT ST=STOPPED`

func (s state) long() string {
	_, rest, _ := strings.Cut(stateNames, string(s)+"=")
	return rest[:strings.IndexByte(rest, ' ')]
}

// stateOf shows a task that is evicted, asleep or held as pending, since clients take every other state for an end.
func stateOf(t *api.Task) state {
	switch t.State {
	case job.Running:
		if t.Stopping {
			return "CG"
		}
		return "R"
	case job.Completed:
		return "CD"
	case job.Cancelled:
		return "CA"
	case job.Failed:
		return "F"
	case job.Timeout:
		return "TO"
	case job.OutOfMemory:
		return "OOM"
	}
	return "PD"
}

func reasonOf(t *api.Task) string {
	switch {
	case t.State == job.Failed:
		return "NonZeroExitCode"
	case t.State == job.Timeout:
		return "TimeLimit"
	case t.State == job.OutOfMemory:
		return "OutOfMemory"
	case stateOf(t) != "PD":
		return "None"
	case t.Waits == api.ForNodes && t.State == job.Sleeping:
		return "Sleeping"
	case t.Waits == api.ForNodes:
		return "Resources"
	}
	return map[api.Wait]string{
		api.ForRelease: "JobHeldUser", api.ForRetry: "JobHeldAdmin", api.ForOthers: "Dependency", api.ForTime: "BeginTime",
		api.ForArrayLimit: "JobArrayTaskLimit", api.ForUserLimit: "AssocMaxJobsLimit",
	}[t.Waits]
}

// exitOf is Slurm's pair of an exit code and a signal.
func exitOf(t *api.Task) (code, signal int) {
	const terminated, outOfMemory = 15, 125
	switch {
	case t.State == job.OutOfMemory:
		return 0, outOfMemory
	case (t.State == job.Cancelled || t.State == job.Timeout) && t.Nodes != nil:
		return 0, terminated
	case t.State != job.Failed:
		return 0, 0
	case strings.Contains(t.More.Reason, "it was killed by"):
		return 0, t.More.ExitCode - job.ExitSignalBase
	}
	return t.More.ExitCode, 0
}

func exitText(t *api.Task) string {
	code, signal := exitOf(t)
	return fmt.Sprintf("%d:%d", code, signal)
}

func isRange(t *api.Task) bool { return strings.ContainsAny(t.Numbers, ",-") }

// numbersOf is like 3 or 3-5%2.
func numbersOf(t *api.Task) string {
	if isRange(t) && t.AtOnce > 0 {
		return t.Numbers + "%" + number(t.AtOnce)
	}
	return t.Numbers
}

// idOf is like 45, 46_2 or 46_[3-5%2].
func idOf(t *api.Task) string {
	switch {
	case t.Numbers == "":
		return number(t.Job)
	case isRange(t):
		return number(t.Job) + "_[" + numbersOf(t) + "]"
	}
	return number(t.Job) + "_" + t.Numbers
}

// refOf is for a row of one task.
func refOf(t *api.Task) job.Ref {
	ref, _ := job.ParseRef(idOf(t))
	return ref
}

func rawID(t *api.Task) string { return number(cmp.Or(t.OwnID, t.Job)) }

func nodeCount(t *api.Task) int { return max(1, len(t.Nodes), t.Asked) }

func taskCount(t *api.Task) int { return max(1, t.More.CPUs/t.More.Shape.Grain()) }

func resources(t *api.Task) string {
	memory := ""
	if size := cmp.Or(t.More.Memory, t.More.Granted); size > 0 {
		memory = ",mem=" + megabytes(size)
	}
	return fmt.Sprintf("cpu=%d%s,node=%d,billing=%[1]d", t.More.CPUs, memory, nodeCount(t))
}

func endOf(t *api.Task) time.Time {
	if t.State == job.Running && t.Limit > 0 {
		return t.More.Started.Add(time.Duration(t.Limit) * time.Second)
	}
	return t.More.Ended
}

func dependenciesOf(t *api.Task) string {
	var open []string
	for _, dependency := range t.More.Awaits {
		open = append(open, "after"+strings.Replace(dependency, "failed", "notok", 1)+"(unfulfilled)")
	}
	return orNull(strings.Join(open, ","))
}

func featuresOf(t *api.Task) string { return strings.Join(api.Convert[string](t.More.Features), "&") }

// programOf is empty for a script that had no file.
func programOf(t *api.Task) string {
	if t.More.Through == job.Sbatch && !strings.HasPrefix(string(t.More.Program), "/") {
		return ""
	}
	return plain(t.More.Program)
}

// plain keeps a path from steering the terminal, or forging a line.
func plain(text api.Text) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, string(text))
}

func groupName(gid uint32) string {
	if group, err := user.LookupGroupId(number(gid)); err == nil {
		return group.Name
	}
	return number(gid)
}

// eachTask takes a row of many tasks apart.
func eachTask(rows []*api.Task) (tasks []*api.Task) {
	for _, row := range rows {
		if !isRange(row) {
			tasks = append(tasks, row)
			continue
		}
		array, _ := job.ParseArray(row.Numbers) // the head wrote it
		for position := range array.Len() {
			task := *row
			task.Numbers = number(array.At(position))
			tasks = append(tasks, &task)
		}
	}
	return tasks
}

// selection is the options by which the programs pick jobs.
type selection struct {
	api.TaskFilter
	states                      []state
	partitions, nodes, accounts []string
	mine                        bool
}

// addJobs reads ids such as 45, 46_2, 46_[3-5] and 45.batch, between commas.
func (s *selection) addJobs(list string) error {
	inside := false
	for _, id := range strings.FieldsFunc(list, func(r rune) bool {
		inside = r == '[' || inside && r != ']'
		return !inside && (r == ',' || unicode.IsSpace(r))
	}) {
		whole, _, _ := strings.Cut(id, ".")
		whole, tasks, many := strings.Cut(strings.TrimSuffix(whole, "_*"), "_[")
		ref, err := job.ParseRef(whole)
		array, wrong := job.ParseArray(strings.TrimSuffix(tasks, "]"))
		if err != nil || many && (wrong != nil || ref.Task != nil) || len(s.Jobs)+array.Len() > job.MaxTasks {
			return fmt.Errorf("Invalid job id %.40s", id) //nolint:staticcheck // Slurm's words
		}
		for position := range array.Len() {
			if many {
				ref.Task = new(array.At(position))
			}
			s.Jobs = append(s.Jobs, ref)
		}
	}
	return nil
}

func (s *selection) addStates(list string) error {
	for _, word := range items(strings.ToUpper(list)) {
		before := len(s.states)
		for pair := range strings.FieldsSeq(stateNames) {
			if code, name, _ := strings.Cut(pair, "="); word == code || word == name || word == "ALL" {
				s.states = append(s.states, state(code))
			}
		}
		if len(s.states) == before {
			return fmt.Errorf("%.40s is no state; name some of PD, R, CG, CD, CA, F, TO and OOM, or all", word)
		}
	}
	return nil
}

func (s *selection) addUsers(list string) error {
	for _, name := range items(list) {
		if _, err := strconv.ParseUint(name, 10, 32); err == nil {
			if account, err := user.LookupId(name); err == nil {
				name = account.Username
			}
		}
		s.Users = append(s.Users, name)
	}
	return nil
}

func (s *selection) addNames(list string) error {
	s.Names = append(s.Names, strings.Split(list, ",")...)
	return nil
}

func (s *selection) addNodes(list string) error {
	names, err := hostlist.Expand(strings.ToLower(list))
	s.nodes = append(s.nodes, api.Convert[string](names)...)
	return err
}

// candidates is the rows that the head has picked, and the test that is left to make.
// Each row has a partition: the default one, if its job has named none.
func (s *selection) candidates(c *call) (rows []*api.Task, passes func(*api.Task) bool, err error) {
	filter := s.TaskFilter
	if filter.Brief = s.Brief && s.accounts == nil; s.mine {
		me, err := c.client.Caller(c.context())
		if err != nil {
			return nil, nil, err
		}
		filter.Users = append(slices.Clip(s.Users), me.User)
	}
	if rows, err = c.client.Tasks(c.context(), filter); err != nil || len(rows) == 0 {
		return nil, nil, err
	}
	known, err := c.partitions()
	if err != nil {
		return nil, nil, err
	}
	for _, row := range rows {
		row.Room = cmp.Or(row.Room, known[0])
	}
	return rows, func(t *api.Task) bool {
		return (s.states == nil || slices.Contains(s.states, stateOf(t))) &&
			(s.accounts == nil || slices.Contains(s.accounts, t.More.Batch.Account)) &&
			(s.nodes == nil || slices.ContainsFunc(t.Nodes, func(name job.NodeName) bool { return slices.Contains(s.nodes, string(name)) })) &&
			(s.partitions == nil || slices.ContainsFunc(s.partitions, func(name string) bool {
				wanted := room.Normal(job.RoomName(name))
				return wanted == t.Room || wanted == known[0]
			}))
	}, nil
}

func (s *selection) find(c *call) ([]*api.Task, error) {
	rows, passes, err := s.candidates(c)
	return slices.DeleteFunc(rows, func(t *api.Task) bool { return !passes(t) }), err
}
