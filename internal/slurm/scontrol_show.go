package slurm

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/room"
	"nightgrid/internal/slurm/hostlist"
)

// show is `scontrol show`.
type show struct {
	*call
	oneLine bool
}

func (s show) subject(subject, name string) error {
	switch subject = strings.ToLower(subject); {
	case abbreviates(subject, "jobs", "jobid"):
		return s.jobs(name)
	case abbreviates(subject, "nodes", "nodename"):
		return s.nodes(name)
	case abbreviates(subject, "partitions", "partitionname"):
		return s.rooms(name)
	case abbreviates(subject, "hostnames", "hostlistsorted"):
		return s.hosts(subject, name)
	case abbreviates(subject, "configuration"):
		return s.config()
	}
	return fmt.Errorf("there is no %.40q to show; name job, node, partition, config, hostnames or hostlist", subject)
}

// print writes records, each of which is some lines.
func (s show) print(records [][]string) error {
	out := bufio.NewWriter(s.stdout)
	for _, lines := range records {
		if s.oneLine {
			fmt.Fprintln(out, strings.Join(lines, " "))
		} else {
			fmt.Fprint(out, strings.Join(lines, "\n   "), "\n\n")
		}
	}
	return out.Flush()
}

func (s show) jobs(ids string) error {
	var wanted selection
	if err := wanted.addJobs(ids); err != nil {
		return err
	}
	rows, err := s.recent(wanted.Jobs, false)
	if err != nil {
		return err
	} else if rows == nil {
		fmt.Fprintln(s.stdout, "No jobs in the system")
	}
	var records [][]string
	for _, row := range rows {
		records = append(records, describeJob(row))
	}
	if len(wanted.Jobs) > 0 {
		slices.Reverse(records) // an array's waiting tasks come first
	}
	return s.print(records)
}

func describeJob(t *api.Task) []string {
	m, array, flag := t.More, "", map[bool]int{true: 1}
	if t.Numbers != "" {
		if array = fmt.Sprintf(" ArrayJobId=%d ArrayTaskId=%s", t.Job, numbersOf(t)); t.AtOnce > 0 {
			array += fmt.Sprint(" ArrayTaskThrottle=", t.AtOnce)
		}
	}
	unless := func(absent bool, line string) string { return map[bool]string{false: line}[absent] }
	return slices.DeleteFunc([]string{
		fmt.Sprintf("JobId=%s%s JobName=%s", rawID(t), array, t.Name),
		fmt.Sprintf("UserId=%s(%d) GroupId=%s(%d)", t.User, m.UID, groupName(m.GID), m.GID),
		fmt.Sprintf("Priority=%s Nice=%d Account=%s QOS=(null)", priorityOf(t), -m.Priority, orNull(m.Batch.Account)),
		fmt.Sprintf("JobState=%s Reason=%s Dependency=%s", stateOf(t).long(), reasonOf(t), dependenciesOf(t)),
		fmt.Sprintf("Requeue=%d Restarts=%d BatchFlag=%d Reboot=0 ExitCode=%s", flag[!m.Placement.NoRequeue], m.Restarts, flag[m.Through == job.Sbatch], exitText(t)),
		fmt.Sprintf("RunTime=%s TimeLimit=%s TimeMin=N/A", clock(t.Elapsed), limit(t.Limit, clock)),
		fmt.Sprintf("SubmitTime=%s EligibleTime=%s", moment(m.Submitted, ""), cmp.Or(unless(t.Waits == api.ForNodes || t.Waits == api.ForTime, "Unknown"), moment(cmp.Or(m.NotBefore, m.Submitted), ""))),
		fmt.Sprintf("StartTime=%s EndTime=%s Deadline=N/A", moment(m.Started, "Unknown"), moment(endOf(t), "Unknown")),
		fmt.Sprint("Partition=", t.Room),
		fmt.Sprintf("ReqNodeList=%s ExcNodeList=%s", orNull(hostlist.Compress(m.Placement.Only)), orNull(hostlist.Compress(m.Placement.Avoid))),
		"NodeList=" + hostlist.Compress(t.Nodes),
		unless(t.Nodes == nil, "BatchHost="+hostlist.Compress(t.Nodes[:min(1, len(t.Nodes))])),
		fmt.Sprintf("NumNodes=%d NumCPUs=%d NumTasks=%d CPUs/Task=%d", nodeCount(t), m.CPUs, taskCount(t), m.Shape.Grain()),
		"TRES=" + resources(t),
		fmt.Sprintf("MinCPUsNode=%d MinMemoryNode=%s", m.Shape.Grain()*max(1, m.Shape.TasksPerNode), megabytes(m.Memory)),
		"Features=" + orNull(featuresOf(t)),
		"OverSubscribe=" + cmp.Or(unless(m.Placement.Exclusive, "OK"), "NO"),
		"Command=" + orNull(programOf(t)),
		"WorkDir=" + plain(m.Dir),
		unless(m.Reason == "", "SystemComment="+m.Reason),
		unless(m.Batch.Comment == "", "Comment="+m.Batch.Comment),
		unless(m.Output == "", "StdErr="+plain(cmp.Or(m.Batch.Error, m.Output))),
		unless(m.Output == "", "StdIn="+plain(cmp.Or(m.Batch.Input, "/dev/null"))),
		unless(m.Output == "", "StdOut="+plain(m.Output)),
	}, func(line string) bool { return line == "" })
}

func (s show) nodes(list string) error {
	names, err := hostlist.Expand(strings.ToLower(list))
	site, failure := s.site()
	if err = cmp.Or(err, failure); err != nil {
		return err
	}
	for _, name := range names {
		if !slices.ContainsFunc(site[0].nodes, func(n api.Node) bool { return n.Name == name }) {
			return fmt.Errorf("Node %s not found", name) //nolint:staticcheck // Slurm's words
		}
	}
	var records [][]string
	for _, n := range site[0].nodes {
		if _, long := nodeState(n); names == nil || slices.Contains(names, n.Name) {
			records = append(records, []string{
				fmt.Sprintf("NodeName=%s Arch=%s CoresPerSocket=%d", n.Name, strings.NewReplacer("amd64", "x86_64", "arm64", "aarch64").Replace(n.Arch), n.CPUs),
				fmt.Sprintf("CPUAlloc=%d CPUEfctv=%d CPUTot=%[2]d", n.UsedCPUs, n.CPUs),
				"AvailableFeatures=" + orNull(job.Join(n.Features)), "ActiveFeatures=" + orNull(job.Join(n.Features)), "Gres=(null)",
				fmt.Sprintf("NodeAddr=%s NodeHostName=%s", n.Address, n.Name),
				fmt.Sprintf("RealMemory=%d AllocMem=%d FreeMem=%d Sockets=1 Boards=1", mebibytes(n.Memory), mebibytes(n.UsedMemory), mebibytes(n.Memory-n.UsedMemory)),
				fmt.Sprintf("State=%s ThreadsPerCore=1 TmpDisk=0 Weight=1", strings.ToUpper(long)),
				"Partitions=" + job.Join(slices.Compact([]job.RoomName{site[0].partition, n.Room})),
				"Reason=" + nodeReason(n),
			})
		}
	}
	return s.print(records)
}

func (s show) rooms(name string) error {
	site, err := s.site()
	var records [][]string
	for _, g := range site {
		cpus := 0
		for _, n := range g.nodes {
			cpus += n.CPUs
		}
		if name == "" || room.Normal(job.RoomName(name)) == g.partition {
			records = append(records, []string{
				fmt.Sprint("PartitionName=", g.partition), "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL", "Default=" + map[bool]string{true: "YES", false: "NO"}[g.isDefault],
				"DefaultTime=NONE MaxNodes=UNLIMITED MaxTime=UNLIMITED", "Nodes=" + orNull(g.hostlist()), fmt.Sprintf("State=UP TotalCPUs=%d TotalNodes=%d", cpus, len(g.nodes)),
			})
		}
	}
	if err != nil || records == nil {
		return cmp.Or(err, fmt.Errorf("Partition %.70s not found", name)) //nolint:staticcheck // Slurm's words
	}
	return s.print(records)
}

// config has what clients choose their ways by.
func (s show) config() error {
	fmt.Fprintln(s.stdout, "Configuration data as of", moment(time.Now(), ""))
	for _, setting := range [][2]string{
		{"AccountingStorageType", "accounting_storage/slurmdbd"}, {"ClusterName", clusterName}, {"JobRequeue", "1"}, {"MaxArraySize", number(job.MaxTasks + 1)},
		{"MinJobAge", fmt.Sprintf("%.0f sec", lingers.Seconds())}, {"MpiDefault", "pmi2"}, {"PrivateData", "jobs"}, {"SelectType", "select/cons_tres"},
		{"SLURM_VERSION", strings.Fields(version)[1]},
	} {
		fmt.Fprintf(s.stdout, "%-23s = %s\n", setting[0], setting[1])
	}
	return nil
}
