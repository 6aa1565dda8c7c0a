package slurm

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/slurm/hostlist"
)

const (
	usualAccounting = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
	longAccounting  = "JobID,JobIDRaw,JobName,Partition,MaxRSS,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES"
)

// record is a line of sacct: a task, or its batch script, where Slurm keeps what was used.
type record struct {
	*api.Task
	step string
}

// accountingFields have their usual widths in the place of letters, negative to the left.
func accountingFields(unit *string) []field[record] {
	of := func(value func(*api.Task) string) func(record) string {
		return func(r record) string { return value(r.Task) }
	}
	ofJob := func(value func(*api.Task) string) func(record) string {
		return func(r record) string { return map[string]string{"": value(r.Task)}[r.step] }
	}
	inUnit := func(size quantity.Bytes, usual string) string {
		if power := strings.Index("KMGTP", *unit); *unit != "" {
			return strings.TrimSuffix(fmt.Sprintf("%.2f", float64(size)/float64(int64(1)<<(10*power+10))), ".00") + *unit
		}
		return usual
	}
	peak := func(r record) string {
		if !r.State.Final() || r.Nodes == nil || r.step == "" && r.More.Through == job.Sbatch {
			return ""
		}
		return inUnit(r.More.PeakMemory, number(r.More.PeakMemory/quantity.KiB)+"K")
	}
	used := of(func(t *api.Task) string {
		if whole := int64(t.More.CPUSeconds); whole < 3600 {
			return fmt.Sprintf("%02d:%02d.%03d", whole/60, whole%60, int64(t.More.CPUSeconds*1000)%1000)
		}
		return clock(int64(t.More.CPUSeconds))
	})
	cpus, none := of(func(t *api.Task) string { return number(t.More.CPUs) }), fixed[record]("")
	fields := []field[record]{
		{"-12", "JobID", "", func(r record) string { return idOf(r.Task) + r.step }},
		{"-12", "JobIDRaw", "", func(r record) string { return rawID(r.Task) + r.step }},
		{"10", "JobName", "", func(r record) string { return cmp.Or(strings.TrimPrefix(r.step, "."), r.Name) }},
		{"10", "Partition", "", ofJob(func(t *api.Task) string { return string(t.Room) })},
		{"10", "Account", "", of(func(t *api.Task) string { return t.More.Batch.Account })},
		{"9", "User", "", ofJob(func(t *api.Task) string { return t.User })},
		{"6", "UID", "", ofJob(func(t *api.Task) string { return number(t.More.UID) })},
		{"9", "Group", "", ofJob(func(t *api.Task) string { return groupName(t.More.GID) })},
		{"6", "GID", "", ofJob(func(t *api.Task) string { return number(t.More.GID) })},
		{"10", "Cluster", "", fixed[record](clusterName)},
		{"10", "State", "", of(func(t *api.Task) string { return strings.Replace(stateOf(t).long(), "COMPLETING", "RUNNING", 1) })},
		{"8", "ExitCode", "", of(exitText)}, {"15", "DerivedExitCode", "", ofJob(exitText)},
		{"22", "Reason", "", ofJob(reasonOf)},
		{"14", "Comment", "", ofJob(func(t *api.Task) string { return t.More.Batch.Comment })},
		{"14", "SystemComment", "", ofJob(func(t *api.Task) string { return t.More.Reason })},
		{"19", "Submit", "", of(func(t *api.Task) string { return moment(t.More.Submitted, "Unknown") })},
		{"19", "Eligible", "", of(func(t *api.Task) string { return moment(cmp.Or(t.More.NotBefore, t.More.Submitted), "Unknown") })},
		{"19", "Start", "", of(func(t *api.Task) string { return moment(t.More.Started, "Unknown") })},
		{"19", "End", "", of(func(t *api.Task) string { return moment(t.More.Ended, "Unknown") })},
		{"10", "Elapsed", "", of(func(t *api.Task) string { return clock(t.Elapsed) })},
		{"10", "ElapsedRaw", "", of(func(t *api.Task) string { return number(t.Elapsed) })},
		{"10", "Timelimit", "", ofJob(func(t *api.Task) string { return limit(t.Limit, clock) })},
		{"10", "TimelimitRaw", "", ofJob(func(t *api.Task) string { return limit(t.Limit, func(all int64) string { return number(all / 60) }) })},
		{"10", "CPUTime", "", of(func(t *api.Task) string { return clock(t.Elapsed * int64(t.More.CPUs)) })},
		{"10", "CPUTimeRAW", "", of(func(t *api.Task) string { return number(t.Elapsed * int64(t.More.CPUs)) })},
		{"10", "TotalCPU", "", used}, {"10", "AveCPU", "", used},
		{"10", "AllocCPUS", "", cpus}, {"10", "NCPUS", "", cpus}, {"8", "ReqCPUS", "", cpus},
		{"8", "NNodes,AllocNodes,ReqNodes", "", of(func(t *api.Task) string { return number(nodeCount(t)) })},
		{"8", "NTasks", "", of(func(t *api.Task) string { return number(taskCount(t)) })},
		{"15", "NodeList", "", of(func(t *api.Task) string { return cmp.Or(hostlist.Compress(t.Nodes), "None assigned") })},
		{"10", "ReqMem", "", ofJob(func(t *api.Task) string {
			return inUnit(cmp.Or(t.More.Memory, t.More.Granted), megabytes(cmp.Or(t.More.Memory, t.More.Granted)))
		})},
		{"10", "MaxRSS", "", peak},
		{"10", "AllocTRES", "", of(resources)}, {"10", "ReqTRES", "", ofJob(resources)},
		{"19", "Constraints", "", ofJob(featuresOf)},
		{"10", "Priority", "", ofJob(priorityOf)},
		{"8", "Restarts", "", ofJob(func(t *api.Task) string { return number(t.More.Restarts) })},
		{"20", "WorkDir", "", ofJob(func(t *api.Task) string { return plain(t.More.Dir) })},
	}
	// These are not measured, and a script that names them beside others still runs.
	for name := range strings.FieldsSeq("QOS WCKey Reservation AveRSS MaxVMSize AveVMSize MaxDiskRead MaxDiskWrite AveDiskRead AveDiskWrite MaxPages UserCPU SystemCPU ConsumedEnergy") {
		fields = append(fields, field[record]{"10", name, "", none})
	}
	return fields
}

// report is how sacct and sacctmgr print.
type report struct {
	headless, parsable, closed bool
	delimiter                  string
}

func (r *report) options() []option {
	return []option{
		{"n,noheader", "leave out the header", on(&r.headless)},
		{"P,parsable2", "put | between the fields", func(string) error { r.parsable, r.closed = true, false; return nil }},
		{"p,parsable", "put | after each field", func(string) error { r.parsable, r.closed = true, true; return nil }},
		{"delimiter=TEXT", "what to put in the place of |", text(&r.delimiter)},
	}
}

// printReport takes fields such as JobID,State%20.
func printReport[Row any](c *call, r report, fields []field[Row], list string, rows []Row) error {
	var l layout[Row]
	for _, item := range items(list) {
		name, size, _ := strings.Cut(item, "%")
		f, err := findField(fields, name)
		if err != nil {
			return err
		}
		width, err := strconv.Atoi(cmp.Or(size, f.letter))
		if err != nil || width < -maxWidth || width > maxWidth {
			return fmt.Errorf("%.40q has no width of up to %d; write it like State%%20", item, maxWidth)
		}
		f.title = items(f.names)[0]
		col := column[Row]{field: f, suffix: cmp.Or(r.delimiter, "|")}
		if !r.parsable {
			col.width, col.right, col.suffix = max(width, -width), width > 0, " "
			col.value = func(row Row) string { return marked(f.value(row), col.width) }
		}
		l = append(l, col)
	}
	if len(l) > 0 && r.parsable && !r.closed {
		l[len(l)-1].suffix = ""
	}
	if r.headless || r.parsable {
		return l.print(c.stdout, !r.headless, rows)
	}
	return l.printRuled(c.stdout, rows)
}

// marked ends a value that is too wide with a plus.
func marked(value string, width int) string {
	if width > 0 && utf8.RuneCountInString(value) > width {
		return string([]rune(value)[:width-1]) + "+"
	}
	return value
}

func sacct(c *call) error {
	var s selection
	var r report
	var until time.Time
	var format, unit string
	var jobsOnly, expand, listFields bool
	add := func(more string) func(string) error {
		return func(value string) error { format += "," + cmp.Or(more, value); return nil }
	}
	when := func(value string) (time.Time, error) { return parseMoment(value, time.Now(), today) }
	operands, err := c.parse(slices.Concat([]option{
		{"j,jobs=IDS", "only these jobs, however old", s.addJobs},
		{"S,starttime=TIME", "only jobs that had not ended by then; the default is midnight", parsed(&s.Since, when)},
		{"E,endtime=TIME", "only jobs that were submitted by then", parsed(&until, when)},
		{"u,user=NAMES", "only these users' jobs", s.addUsers}, {"uid=UIDS", "", s.addUsers},
		{"name=NAMES", "only jobs with these names", s.addNames},
		{"s,state=STATES", "only jobs that are in these states now", s.addStates},
		{"r,partition=ROOMS", "only jobs in these rooms", list(&s.partitions)},
		{"N,nodelist=NODES", "only jobs on these nodes", s.addNodes},
		{"A,accounts=NAMES", "only jobs with these accounts", list(&s.accounts)},
		{"X,allocations", "leave out the lines of batch scripts", on(&jobsOnly)},
		{"array", "give each task of an array its own line", on(&expand)},
		{"o,format=FIELDS", "what to show, as in JobID,State%20", add("")}, {"fields=FIELDS", "", add("")},
		{"b,brief", "show less", add("JobID,State,ExitCode")},
		{"l,long", "show more", add(longAccounting)},
		{"e,helpformat", "list the fields", on(&listFields)},
		{"units=LETTER", "write sizes in K, M, G or T", parsed(&unit, parseUnit)},
	}, r.options(),
		silent("a,allusers", "L,allclusters", "M,clusters=NAMES", "cluster=NAME", "D,duplicates", "v,verbose", "noconvert", "local", "c,completion"),
		refused("use `nightgrid jobs --all --json`", "json", "yaml"), refused("times are shown whole; use `nightgrid usage` for sums", "T,truncate"),
	), "", anyOrder, 1)
	switch {
	case err != nil:
		return err
	case len(operands) > 0:
		return fmt.Errorf("%.40q is no option; name jobs with -j", operands[0])
	case listFields:
		for _, f := range accountingFields(&unit) {
			fmt.Fprintln(c.stdout, items(f.names)[0])
		}
		return nil
	case s.Jobs != nil:
		s.Since = cmp.Or(s.Since, always())
	}
	s.Since = cmp.Or(s.Since, midnight())
	rows, err := s.find(c)
	if err != nil {
		return err
	} else if expand {
		rows = eachTask(rows)
	}
	return printReport(c, r, accountingFields(&unit), cmp.Or(format, os.Getenv("SACCT_FORMAT"), usualAccounting), records(rows, until, jobsOnly))
}

func midnight() time.Time {
	start, _ := parseMoment("today", time.Now(), today)
	return start
}

func records(rows []*api.Task, until time.Time, jobsOnly bool) (list []record) {
	for _, row := range rows {
		if !until.IsZero() && row.More.Submitted.After(until) {
			continue
		}
		if list = append(list, record{row, ""}); !jobsOnly && row.More.Through == job.Sbatch && row.Nodes != nil {
			list = append(list, record{row, ".batch"})
		}
	}
	return list
}

func parseUnit(value string) (string, error) {
	if unit := strings.ToUpper(value); len(unit) == 1 && strings.ContainsAny(unit, "KMGTP") {
		return unit, nil
	}
	return "", fmt.Errorf("%.40q is none of K, M, G, T and P", value)
}
