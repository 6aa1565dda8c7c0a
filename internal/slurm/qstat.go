package slurm

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/job"
)

// exitUnknown is how Torque's programs leave after an id that they do not know.
const exitUnknown cli.Exit = 153

func torqueState(t *api.Task) string {
	switch {
	case t.State.Final():
		return "C"
	case t.Stopping:
		return "E"
	case t.State == job.Running:
		return "R"
	case t.Waits == api.ForTime:
		return "W"
	case t.Waits == api.ForRelease || t.Waits == api.ForRetry || t.Waits == api.ForOthers:
		return "H"
	}
	return "Q"
}

// wholeArray, as a row's numbers, has it stand for all its job's tasks.
const wholeArray = "*"

func torqueIDOf(t *api.Task) string {
	return torqueID(t.Job, t.Numbers != "", strings.TrimPrefix(t.Numbers, wholeArray))
}

func hours(seconds int64) string {
	return fmt.Sprintf("%02d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60)
}

// byJob lets each array's most active row speak for it.
func byJob(rows []*api.Task) (jobs []*api.Task) {
	rank := func(t *api.Task) int { return strings.Index("REQWHC", torqueState(t)) }
	for _, row := range rows {
		if row.Numbers != "" {
			row.Numbers = wholeArray
		}
		if last := len(jobs) - 1; last < 0 || jobs[last].Job != row.Job {
			jobs = append(jobs, row)
		} else if rank(row) < rank(jobs[last]) {
			jobs[last] = row
		}
	}
	return jobs
}

func torqueLayout(wide bool) layout[*api.Task] {
	show := func(title string, width int, value func(*api.Task) string) column[*api.Task] {
		return column[*api.Task]{field[*api.Task]{title: title, value: value}, max(width, -width), width > 0, " "}
	}
	name, user, room := func(t *api.Task) string { return t.Name }, func(t *api.Task) string { return t.User }, func(t *api.Task) string { return string(t.Room) }
	elapsed := func(t *api.Task) string { return hours(t.Elapsed) }
	if !wide {
		return layout[*api.Task]{
			show("Job ID", -25, torqueIDOf), show("Name", -16, name), show("User", -15, user), show("Time Use", 8, elapsed), show("S", 1, torqueState), show("Queue", -15, room),
		}
	}
	return layout[*api.Task]{
		show("Job ID", -23, torqueIDOf), show("Username", -11, user), show("Queue", -8, room), show("Jobname", -16, name), show("SessID", 6, fixed[*api.Task]("--")),
		show("NDS", 5, func(t *api.Task) string { return number(nodeCount(t)) }), show("TSK", 6, func(t *api.Task) string { return number(t.More.CPUs) }),
		show("Memory", 9, func(t *api.Task) string { return strings.ToLower(megabytes(t.More.Memory)) + "b" }),
		show("Time", 9, func(t *api.Task) string { return limit(t.Limit, hours) }), show("S", 1, torqueState), show("Time", 9, elapsed),
	}
}

func qstat(c *call) error {
	var s selection
	var full, wide, expand bool
	ids, err := c.parse(slices.Concat([]option{
		{"u=NAMES", "only these users' jobs", func(value string) error { wide = true; return s.addUsers(value) }},
		{"a", "show more", on(&wide)},
		{"f", "show all that is known", on(&full)},
		{"t", "give each task of an array its own line", on(&expand)},
		{"r", "only running jobs", func(string) error { wide = true; return s.addStates("R") }},
		{"i", "only waiting jobs", func(string) error { wide = true; return s.addStates("PD") }},
	},
		silent("1", "e", "n", "w"), refused("use sinfo", "q", "Q", "B"), refused("use `nightgrid jobs --json`", "x"),
	), "[ID...]", anyOrder, 2)
	if err = cmp.Or(err, s.addJobs(slurmIDs(strings.Join(ids, ",")))); err != nil {
		return err
	}
	s.Since, s.Brief = time.Now().Add(-lingers), !full && !wide
	rows, err := s.find(c)
	if err != nil {
		return err
	}
	var status error
	for _, ref := range s.Jobs {
		if !slices.ContainsFunc(rows, func(t *api.Task) bool { return t.Job == ref.Job }) {
			c.say("Unknown Job Id %s", torqueID(ref.Job, false, ""))
			status = exitUnknown
		}
	}
	if expand || slices.ContainsFunc(s.Jobs, func(ref job.Ref) bool { return ref.Task != nil }) {
		rows = eachTask(rows)
	} else {
		rows = byJob(rows)
	}
	if full {
		err = c.printInFull(rows)
	} else if l := torqueLayout(wide); len(rows) > 0 {
		if wide {
			fmt.Fprintf(c.stdout, "\n%s:\n%93s\n", clusterName, "Req'd     Req'd")
		}
		err = l.printRuled(c.stdout, rows)
	}
	return cmp.Or(err, status)
}

func (c *call) printInFull(rows []*api.Task) error {
	out := bufio.NewWriter(c.stdout)
	date := func(t time.Time) string { return map[bool]string{false: t.Local().Format(time.ANSIC)}[t.IsZero()] }
	for _, t := range rows {
		fmt.Fprintln(out, "Job Id:", torqueIDOf(t))
		for _, pair := range [][2]string{
			{"Job_Name", t.Name}, {"Job_Owner", t.User + "@" + clusterName}, {"resources_used.walltime", hours(t.Elapsed)},
			{"resources_used.cput", hours(int64(t.More.CPUSeconds))}, {"resources_used.mem", number(t.More.PeakMemory>>10) + "kb"},
			{"job_state", torqueState(t)}, {"queue", string(t.Room)}, {"server", clusterName}, {"Account_Name", t.More.Batch.Account},
			{"ctime", date(t.More.Submitted)}, {"Error_Path", plain(cmp.Or(t.More.Batch.Error, t.More.Output))}, {"Output_Path", plain(t.More.Output)},
			{"exec_host", strings.Join(api.Convert[string](t.Nodes), "+")}, {"Resource_List.nodect", number(nodeCount(t))}, {"Resource_List.ncpus", number(t.More.CPUs)},
			{"Resource_List.walltime", strings.TrimPrefix(limit(t.Limit, hours), "UNLIMITED")}, {"start_time", date(t.More.Started)}, {"comp_time", date(t.More.Ended)},
			{"exit_status", map[bool]string{true: number(t.More.ExitCode)}[t.State.Final()]}, {"comment", t.More.Reason},
		} {
			if pair[1] != "" {
				fmt.Fprintf(out, "    %s = %s\n", pair[0], pair[1])
			}
		}
		fmt.Fprintln(out)
	}
	return out.Flush()
}

func qdel(c *call) error {
	var s selection
	var tasks string
	ids, err := c.parse(slices.Concat([]option{{"t=LIST", "only these tasks of an array", text(&tasks)}}, silent("a", "p", "W=SECONDS", "m=TEXT")), "ID...|all", anyOrder, 2)
	if err != nil {
		return err
	} else if ids == nil {
		return errors.New("name the jobs, or write all for all of yours")
	}
	for _, id := range ids {
		switch id = slurmIDs(id); {
		case strings.EqualFold(id, "all") && len(ids) == 1:
			s.mine = true
		case tasks != "":
			err = cmp.Or(err, s.addJobs(id+"_["+tasks+"]"))
		default:
			err = cmp.Or(err, s.addJobs(id))
		}
	}
	if err != nil {
		return err
	}
	refs, err := s.targets(c)
	if err != nil {
		return err
	}
	return c.forEach(refs, exitUnknown, func(ref job.Ref) error {
		_, err := c.client.Cancel(c.context(), ref)
		return err
	})
}
