package slurm

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/job"
	"nightgrid/internal/slurm/hostlist"
)

const (
	queueFormat      = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
	longQueueFormat  = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
	startQueueFormat = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
	// briefLetters are the fields that a brief list has.
	briefLetters = "iAFKPjutTMlLDNRrB"
)

func queueFields() []field[*api.Task] {
	null := fixed[*api.Task]("(null)")
	return []field[*api.Task]{
		{"i", "JobArrayID", "JOBID", idOf},
		{"A", "JobID", "JOBID", rawID},
		{"F", "ArrayJobID", "ARRAY_JOB_ID", func(t *api.Task) string { return number(t.Job) }},
		{"K", "ArrayTaskID", "ARRAY_TASK_ID", func(t *api.Task) string { return cmp.Or(numbersOf(t), "N/A") }},
		{"P", "Partition", "PARTITION", func(t *api.Task) string { return string(t.Room) }},
		{"j", "Name", "NAME", func(t *api.Task) string { return t.Name }},
		{"u", "UserName", "USER", func(t *api.Task) string { return t.User }},
		{"t", "StateCompact", "ST", func(t *api.Task) string { return string(stateOf(t)) }},
		{"T", "State", "STATE", func(t *api.Task) string { return stateOf(t).long() }},
		{"M", "TimeUsed", "TIME", func(t *api.Task) string { return shortClock(t.Elapsed) }},
		{"l", "TimeLimit", "TIME_LIMIT", func(t *api.Task) string { return limit(t.Limit, shortClock) }},
		{"L", "TimeLeft", "TIME_LEFT", func(t *api.Task) string {
			return limit(t.Limit, func(all int64) string { return shortClock(max(0, all-t.Elapsed)) })
		}},
		{"D", "NumNodes", "NODES", func(t *api.Task) string { return number(nodeCount(t)) }},
		{"N", "NodeList", "NODELIST", func(t *api.Task) string { return hostlist.Compress(t.Nodes) }},
		{"r", "Reason", "REASON", reasonOf},
		{"R", "ReasonList", "NODELIST(REASON)", func(t *api.Task) string {
			if reason := reasonOf(t); reason != "None" {
				return "(" + reason + ")"
			}
			return hostlist.Compress(t.Nodes)
		}},
		{"B", "BatchHost", "EXEC_HOST", func(t *api.Task) string { return cmp.Or(hostlist.Compress(t.Nodes[:min(1, len(t.Nodes))]), "n/a") }},
		{"U", "UserID", "UID", func(t *api.Task) string { return number(t.More.UID) }},
		{"G", "GroupID", "GROUP", func(t *api.Task) string { return number(t.More.GID) }},
		{"g", "GroupName", "GROUP", func(t *api.Task) string { return groupName(t.More.GID) }},
		{"a", "Account", "ACCOUNT", func(t *api.Task) string { return orNull(t.More.Batch.Account) }},
		{"k", "Comment", "COMMENT", func(t *api.Task) string { return orNull(t.More.Batch.Comment) }},
		{"C", "NumCPUs", "CPUS", func(t *api.Task) string { return number(t.More.CPUs) }},
		{"c", "MinCPUs,CPUs-per-task", "MIN_CPUS", func(t *api.Task) string { return number(t.More.Shape.Grain()) }},
		{"", "NumTasks", "TASKS", func(t *api.Task) string { return number(taskCount(t)) }},
		{"m", "MinMemory", "MIN_MEMORY", func(t *api.Task) string { return megabytes(t.More.Memory) }},
		{"", "tres-alloc,tres", "TRES_ALLOC", resources},
		{"V", "SubmitTime", "SUBMIT_TIME", func(t *api.Task) string { return moment(t.More.Submitted, "N/A") }},
		{"S", "StartTime", "START_TIME", func(t *api.Task) string { return moment(cmp.Or(t.More.Started, t.More.NotBefore), "N/A") }},
		{"e", "EndTime", "END_TIME", func(t *api.Task) string { return moment(endOf(t), "N/A") }},
		{"E", "Dependency", "DEPENDENCY", dependenciesOf},
		{"f", "Feature", "FEATURES", func(t *api.Task) string { return orNull(featuresOf(t)) }},
		{"n", "ReqNodes", "REQ_NODES", func(t *api.Task) string { return hostlist.Compress(t.More.Placement.Only) }},
		{"x", "ExcNodes", "EXC_NODES", func(t *api.Task) string { return hostlist.Compress(t.More.Placement.Avoid) }},
		{"y", "Nice", "NICE", func(t *api.Task) string { return number(-t.More.Priority) }},
		{"Q", "PriorityLong", "PRIORITY", priorityOf},
		{"p", "Priority", "PRIORITY", priorityOf},
		{"o", "Command", "COMMAND", func(t *api.Task) string { return orNull(programOf(t)) }},
		{"Z", "WorkDir", "WORK_DIR", func(t *api.Task) string { return plain(t.More.Dir) }},
		{"", "StdOut", "STDOUT", func(t *api.Task) string { return plain(t.More.Output) }},
		{"", "StdErr", "STDERR", func(t *api.Task) string { return plain(cmp.Or(t.More.Batch.Error, t.More.Output)) }},
		{"", "RestartCnt", "RESTART_COUNT", func(t *api.Task) string { return number(t.More.Restarts) }},
		{"", "exit_code", "EXIT_CODE", func(t *api.Task) string { code, signal := exitOf(t); return number(code<<8 | signal) }},
		{"b", "tres-per-node,gres", "TRES_PER_NODE", fixed[*api.Task]("N/A")},
		{"", "Cluster", "CLUSTER", fixed[*api.Task](clusterName)},
		{"q", "QOS", "QOS", null}, {"v", "Reservation", "RESERVATION", null}, {"w", "WCKey", "WCKEY", null}, {"Y", "SchedNodes", "SCHEDNODES", null},
	}
}

func priorityOf(t *api.Task) string {
	if t.Waits == api.ForRelease || t.Waits == api.ForRetry {
		return "0"
	}
	return number(1 + api.MaxPriority + t.More.Priority)
}

func (l layout[Row]) isBrief() bool {
	return !slices.ContainsFunc(l, func(c column[Row]) bool {
		return c.names != "" && (c.letter == "" || !strings.Contains(briefLetters, c.letter))
	})
}

// queueOrder is Slurm's: by partition, what waits before what runs, and what is held last of those.
func queueOrder(a, b *api.Task) int {
	rank := func(t *api.Task) int {
		switch {
		case t.State.Final():
			return 3
		case t.State == job.Running:
			return 2
		case t.Waits == api.ForRelease:
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(a.Room, b.Room), cmp.Compare(rank(a), rank(b)))
}

func squeue(c *call) error {
	var s selection
	var headless, expand, long, start bool
	var order string
	var pause int
	format, fieldList := os.Getenv("SQUEUE_FORMAT"), os.Getenv("SQUEUE_FORMAT2")
	ids, err := c.parse(slices.Concat([]option{
		{"j,jobs=IDS", "only these jobs", s.addJobs},
		{"u,user=NAMES", "only these users' jobs", s.addUsers}, {"users=NAMES", "", s.addUsers},
		{"me", "only your own jobs", on(&s.mine)},
		{"n,name=NAMES", "only jobs with these names", s.addNames},
		{"t,states=STATES", "only jobs in these states, such as PD,R; or all", s.addStates},
		{"p,partition=ROOMS", "only jobs in these rooms", list(&s.partitions)}, {"partitions=ROOMS", "", list(&s.partitions)},
		{"w,nodelist=NODES", "only jobs on these nodes", s.addNodes},
		{"A,account=NAMES", "only jobs with these accounts", list(&s.accounts)},
		{"o,format=FORMAT", `what to show, as in "%i %t"`, func(value string) error { format, fieldList = value, ""; return nil }},
		{"O,Format=FIELDS", "what to show, as in JobID,State:12", text(&fieldList)},
		{"S,sort=LETTERS", "the order, as in P,-t", text(&order)},
		{"h,noheader", "leave out the header", on(&headless)},
		{"r,array", "give each task of an array its own line", on(&expand)},
		{"l,long", "show more", on(&long)},
		{"start", "show pending jobs with their earliest start", on(&start)},
		{"i,iterate=SECONDS", "list again and again", parsed(&pause, parseCount)},
	},
		silent("a,all", "v,verbose", "local", "federation", "hide", "noconvert", "P,priority", "M,clusters=NAMES", "cluster=NAME", "array-unique"),
		refused("steps are not listed; list their jobs", "s,steps[=IDS]"), refused("use `nightgrid jobs --json`", "json", "yaml"),
	), "[IDS]", anyOrder, 1)
	if err = cmp.Or(err, s.addJobs(strings.Join(ids, ","))); err != nil {
		return err
	}
	switch {
	case start:
		format, s.states = cmp.Or(format, startQueueFormat), []state{"PD"}
	case long:
		format = cmp.Or(format, longQueueFormat)
	}
	l, err := chooseLayout(queueFields(), fieldList, cmp.Or(format, queueFormat))
	compare, keys, failure := sortBy(queueFields(), order)
	if err = cmp.Or(err, failure); err != nil {
		return err
	} else if order == "" {
		compare = queueOrder
	}
	for s.Brief = l.isBrief() && keys.isBrief(); ; time.Sleep(time.Duration(pause) * time.Second) {
		rows, err := s.queued(c)
		if err != nil {
			return err
		} else if expand {
			rows = eachTask(rows)
		}
		if slices.SortStableFunc(rows, compare); (long || pause > 0) && !headless {
			fmt.Fprintln(c.stdout, time.Now().Format(dateLine))
		}
		if err := l.print(c.stdout, !headless, rows); err != nil || pause == 0 {
			return err
		}
		fmt.Fprintln(c.stdout)
	}
}

const dateLine = "Mon Jan 02 15:04:05 2006"

// queued fails for a single job that is unknown or has long ended, which is how scripts wait for one.
func (s selection) queued(c *call) ([]*api.Task, error) {
	if slices.ContainsFunc(s.states, func(s state) bool { return s != "PD" && s != "R" && s != "CG" }) {
		s.Since = time.Now().Add(-lingers)
	}
	rows, err := s.find(c)
	if err == nil && len(rows) == 0 && len(s.Jobs) == 1 {
		_, err = c.recent(s.Jobs, true)
	}
	return rows, err
}

// recent gives the tasks of jobs that have not ended long ago.
func (c *call) recent(jobs []job.Ref, brief bool) ([]*api.Task, error) {
	rows, err := (&selection{TaskFilter: api.TaskFilter{Jobs: jobs, Since: time.Now().Add(-lingers), Brief: brief}}).find(c)
	if err == nil && rows == nil && jobs != nil {
		fmt.Fprintln(c.stderr, "slurm_load_jobs error: Invalid job id specified")
		return nil, cli.Exit(1)
	}
	return rows, err
}
