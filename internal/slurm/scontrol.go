package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/slurm/hostlist"
)

func scontrol(c *call) error {
	var oneLine bool
	words, err := c.parse(slices.Concat([]option{{"o,oneliner", "give each record one line", on(&oneLine)}},
		silent("d,details", "a,all", "Q,quiet", "v,verbose", "local", "M,clusters=NAMES", "cluster=NAME"), refused("use `nightgrid job ID --json`", "json", "yaml")),
		"show job|node|partition|config|hostnames|hostlist [NAME] | hold|release|requeue IDS | update NodeName=NODES State=DRAIN|RESUME | ping", anyOrder, 1)
	if err != nil {
		return err
	}
	verb, rest := strings.ToLower(strings.Join(words[:min(1, len(words))], "")), words[min(1, len(words)):]
	switch {
	case verb == "show" && len(rest) > 0:
		subject, name, _ := strings.Cut(rest[0], "=")
		return show{c, oneLine}.subject(subject, strings.Trim(name+","+strings.Join(rest[1:], ","), ","))
	case verb == "hold" || verb == "uhold" || verb == "release" || verb == "requeue":
		return c.changeJobs(verb, strings.Join(rest, ","))
	case verb == "update":
		return c.updateNodes(rest)
	case verb == "ping":
		if _, err = c.partitions(); err == nil {
			fmt.Fprintf(c.stdout, "Slurmctld(primary) at %s is UP\n", clusterName)
		}
		return err
	case verb == "version":
		fmt.Fprintln(c.stdout, version)
		return nil
	}
	return fmt.Errorf("%.40q is not supported; use show, hold, release, requeue, update or ping", strings.Join(words, " "))
}

func (c *call) changeJobs(verb, ids string) error {
	var s selection
	if key, value, named := strings.Cut(ids, "="); named && strings.EqualFold(key, "jobid") {
		ids = value
	}
	if err := s.addJobs(ids); err != nil || s.Jobs == nil {
		return cmp.Or(err, fmt.Errorf("name the jobs, as in `scontrol %s 12`", verb))
	}
	return c.forEach(s.Jobs, 1, func(ref job.Ref) error {
		switch verb {
		case "requeue":
			return c.requeue(ref)
		case "release":
			return c.release(ref)
		}
		return c.client.Hold(c.context(), ref, true)
	})
}

// requeue leaves a pending job as it is.
func (c *call) requeue(ref job.Ref) error {
	reached, err := c.client.Requeue(c.context(), ref)
	if err != nil || reached.Tasks > 0 {
		return err
	}
	detail, err := c.client.Job(c.context(), ref)
	if err == nil && detail.State.Final() {
		_, err = c.client.Retry(c.context(), ref, false)
	}
	return err
}

// release also lets tasks go on that the scheduler has stopped.
func (c *call) release(ref job.Ref) error {
	rows, err := c.client.Tasks(c.context(), api.TaskFilter{Jobs: []job.Ref{ref}, Brief: true})
	stopped := slices.DeleteFunc(rows, func(row *api.Task) bool { return row.Waits != api.ForRetry })
	for _, row := range stopped {
		if _, err := c.client.Retry(c.context(), refOf(row), false); err != nil {
			return err
		}
	}
	if err != nil || len(stopped) > 0 && ref.Task != nil {
		return err
	}
	return c.client.Hold(c.context(), ref, false)
}

func (c *call) updateNodes(pairs []string) error {
	values := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(strings.ToLower(pair), "=")
		values[key] = value
	}
	names, err := hostlist.Expand(cmp.Or(values["nodename"], values["node"]))
	action := map[string]api.NodeAction{"drain": api.Drain, "resume": api.Resume, "undrain": api.Resume, "idle": api.Resume, "power_up": api.Wake}[values["state"]]
	if err != nil || names == nil || action == "" {
		return cmp.Or(err, errors.New("only `update NodeName=NODES State=DRAIN`, RESUME or POWER_UP is supported; to change a job, cancel it and submit it again"))
	}
	for _, name := range names {
		if _, err := c.client.ChangeNode(c.context(), string(name), action, api.NodeChange{}); err != nil {
			return err
		}
	}
	return nil
}

func (s show) hosts(subject, list string) error {
	names, err := hostlist.Expand(cmp.Or(list, os.Getenv("SLURM_JOB_NODELIST")))
	if err != nil || names == nil {
		return cmp.Or(err, errors.New("host list is empty"))
	}
	switch subject {
	case "hostlistsorted":
		slices.SortFunc(names, hostlist.Compare)
		fallthrough
	case "hostlist":
		_, err = fmt.Fprintln(s.stdout, hostlist.Compress(names))
	default:
		_, err = fmt.Fprintln(s.stdout, strings.Join(api.Convert[string](names), "\n"))
	}
	return err
}
