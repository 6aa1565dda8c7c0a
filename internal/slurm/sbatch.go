package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/job"
)

// clusterName is the site's, wherever Slurm or Torque would show one.
const clusterName = "nightgrid"

// batch is what sbatch and qsub ask for besides a request.
type batch struct {
	request
	array, wrap, comment, account string
	begin                         time.Time
	requeue, noRequeue            bool
	parsable, wait, trial         bool
	ignorePBS                     bool
	mail                          api.Notify
	notes                         []string
}

func (b *batch) options() []option {
	return slices.Concat([]option{
		{"wrap=COMMAND", "run a shell's command, in place of a script", text(&b.wrap)},
		{"a,array=LIST", "run one task for each number, as in 1-100, or 1-100%4 for four at a time", b.setArray},
		{"b,begin=TIME", "start no earlier, as in 18:00, 2027-01-31T18:00 or now+2hours", parsed(&b.begin, func(value string) (time.Time, error) { return parseMoment(value, time.Now(), future) })},
		{"requeue", "leave the job's files as they are if it has to start again", func(string) error { b.requeue, b.noRequeue = true, false; return nil }},
		{"no-requeue", "cancel the job if it would have to start again", on(&b.noRequeue)},
		{"comment=TEXT", "a text to show in listings", text(&b.comment)},
		{"A,account=NAME", "a name to show in listings", text(&b.account)},
		{"mail-type=EVENTS", "send mail at BEGIN, END, FAIL or ALL", b.setMailTypes},
		{"mail-user=ADDRESSES", "whom to send it to", func(value string) error { b.mail.Mail = items(value); return nil }},
		{"webhook=URL", "post there at the job's end, or at those events", text(&b.mail.Webhook)},
		{"parsable", "print only the job's id", on(&b.parsable)},
		{"W,wait", "wait for the job's end, and exit with its status", on(&b.wait)},
		{"test-only", "check the job, and queue nothing", on(&b.trial)},
		{"ignore-pbs", "", on(&b.ignorePBS)},
	},
		refused("name the variables with --export", "export-file=FILE"),
		refused("a job has one shape; ask for the nodes with --constraint", "batch=FEATURES"),
		b.request.options(),
	)
}

func (b *batch) setArray(value string) error {
	b.array = strings.TrimSuffix(strings.NewReplacer("[", "", "]", "").Replace(value), "%0")
	return nil
}

func (b *batch) setMailTypes(list string) error {
	for _, kind := range items(strings.ToUpper(list)) {
		switch kind {
		case "NONE":
			b.mail.On = nil
		case "BEGIN", "END", "FAIL":
			b.mail.On = append(b.mail.On, api.JobEvent(strings.ToLower(kind)))
		case "ALL":
			b.mail.On = []api.JobEvent{api.Begins, api.Ends}
		case "TIME_LIMIT", "INVALID_DEPEND":
			b.mail.On = append(b.mail.On, api.Fails)
		case "REQUEUE", "STAGE_OUT", "ARRAY_TASKS", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50":
			b.ignore("--mail-type=" + kind)
		default:
			return fmt.Errorf("%.40s is none of BEGIN, END, FAIL, ALL and NONE", kind)
		}
	}
	return nil
}

func (b *batch) wishes() *api.Notify {
	switch b.mail.IfPossible = true; {
	case b.mail.On == nil && b.mail.Webhook == "":
		return nil
	case b.mail.On == nil:
		b.mail.Mail = nil
	case b.mail.Mail == nil && b.mail.Webhook == "":
		b.mail.Mail = []string{""}
	}
	return &b.mail
}

// obeyScript takes Torque's lines if there are none of Slurm's.
func (b *batch) obeyScript(table []option, script string) error {
	if own, _ := directives(script, "#SBATCH"); own != nil || b.ignorePBS {
		return obey(table, script, "#SBATCH")
	}
	t := torque{batch: b}
	defer t.settle()
	return cmp.Or(obey(table, script, "#SBATCH"), obey(t.options(), script, "#PBS"))
}

// fromEnvironment is the options that SBATCH_ variables give.
func fromEnvironment() (args []string) {
	for pair := range strings.FieldsSeq(`ACCOUNT=account ARRAY_INX=array CONSTRAINT=constraint ERROR=error EXPORT=export GRES=gres INPUT=input JOB_NAME=job-name
		MEM_PER_CPU=mem-per-cpu MEM_PER_NODE=mem OPEN_MODE=open-mode OUTPUT=output PARTITION=partition SIGNAL=signal TIMELIMIT=time`) {
		if name, long, _ := strings.Cut(pair, "="); os.Getenv("SBATCH_"+name) != "" {
			args = append(args, "--"+long+"="+os.Getenv("SBATCH_"+name))
		}
	}
	for _, long := range []string{"exclusive", "requeue", "no-requeue", "wait"} {
		if _, set := os.LookupEnv("SBATCH_" + strings.ToUpper(strings.ReplaceAll(long, "-", "_"))); set {
			args = append(args, "--"+long)
		}
	}
	return args
}

func sbatch(c *call) error {
	b := new(batch)
	table := b.options()
	command, err := c.parse(table, "SCRIPT [ARGUMENT...]", stopAtOperand, exitUsage)
	if err != nil {
		return err
	}
	script, command, err := b.script(c, command)
	if err != nil {
		return err
	}
	// The command line has the last word, and so is read again.
	*b = batch{ignorePBS: b.ignorePBS}
	err = b.obeyScript(table, script)
	if _, failure := getopt(table, slices.Concat(fromEnvironment(), c.args), stopAtOperand); cmp.Or(err, failure) != nil {
		return c.misused(cmp.Or(err, failure), exitUsage)
	}
	b.output = cmp.Or(b.output, map[bool]string{false: "slurm-%j.out", true: "slurm-%A_%a.out"}[b.array != ""])
	id, err := b.submit(c, script, command, func(*api.Submission) {})
	switch {
	case err != nil:
		return err
	case b.trial:
		c.say("The job would be accepted; `nightgrid why` forecasts its start once it is queued")
		return nil
	case b.parsable:
		fmt.Fprintln(c.stdout, id)
	case !b.quiet:
		fmt.Fprintln(c.stdout, "Submitted batch job", id)
	}
	if b.tell(c); b.wait {
		return c.awaitEnd(id)
	}
	return nil
}

// script gives the job's text, and the command line that names it.
func (b *batch) script(c *call, operands []string) (script string, command []string, err error) {
	switch {
	case b.wrap != "" && len(operands) > 0:
		return "", nil, errors.New("Script arguments not permitted with --wrap option") //nolint:staticcheck // Slurm's words
	case b.wrap != "":
		return "#!/bin/sh\n:\n" + b.wrap + "\n", []string{"wrap"}, nil
	case len(operands) == 0 || operands[0] == "-":
		command = []string{c.name}
		script, err = c.readScript("")
	default:
		command = slices.Clone(operands)
		if script, err = c.readScript(operands[0]); err == nil {
			command[0], err = filepath.Abs(operands[0])
		}
	}
	if err == nil && !strings.HasPrefix(script, "#!") {
		err = errors.New("This does not look like a batch script; start its first line with #! and an interpreter, as in #!/bin/bash") //nolint:staticcheck // Slurm's words
	}
	return script, command, err
}

func (b *batch) submit(c *call, script string, command []string, finish func(*api.Submission)) (job.ID, error) {
	s, err := b.submission(c)
	if err != nil {
		return 0, fmt.Errorf("Batch job submission failed: %w", err) //nolint:staticcheck // Slurm's words
	}
	s.Command, s.Through, s.Array, s.Output = api.Convert[api.Text](command), job.Sbatch, b.array, api.Text(b.output)
	s.Requeue, s.NoRequeue, s.NotBefore, s.Trial = b.requeue, b.noRequeue, b.begin, b.trial
	if b.array != "" && !b.appends && (&job.Spec{Output: b.output, Batch: &job.Batch{Error: b.errorOutput}}).SharesOutput() {
		b.appends, b.notes = true, append(b.notes, "the array's tasks share a file, so they append to it; put %a in its name for one each")
	}
	s.Batch = &api.Batch{Script: api.Text(script), Input: api.Text(b.input), Error: api.Text(b.errorOutput), Append: b.appends, Comment: b.comment, Account: b.account}
	var variables job.Variables
	host, _ := os.Hostname()
	job.Set(&variables, host, "SLURM_SUBMIT_HOST")
	job.Set(&variables, clusterName, "SLURM_CLUSTER_NAME")
	if dir, err := os.Getwd(); err == nil && !s.AtHome {
		job.Set(&variables, dir, "SLURM_SUBMIT_DIR")
	}
	if b.account != "" {
		job.Set(&variables, b.account, "SLURM_JOB_ACCOUNT")
	}
	if s.Env = slices.DeleteFunc(s.Env, isPerCPU); b.memoryPerCPU > 0 {
		job.Set(&variables, mebibytes(b.memoryPerCPU), "SLURM_MEM_PER_CPU")
	}
	s.Env, s.Notify = append(s.Env, api.Convert[api.Text](variables)...), b.wishes()
	finish(&s)
	submitted, err := c.client.Queue(c.context(), s)
	if err != nil {
		return 0, fmt.Errorf("Batch job submission failed: %w", err) //nolint:staticcheck // Slurm's words
	} else if submitted.Note != "" {
		b.notes = append(b.notes, submitted.Note)
	}
	return submitted.ID, nil
}

func isPerCPU(pair api.Text) bool { return strings.HasPrefix(string(pair), "SLURM_MEM_PER_CPU=") }

// tell gives the notes, unless a program reads both streams as one and would take a word of them for the id.
func (b *batch) tell(c *call) {
	if isOnePipe(c.stdout, c.stderr) || b.quiet {
		return
	}
	b.note(c)
	for _, note := range b.notes {
		c.say("note: %s", note)
	}
}

func isOnePipe(stdout, stderr io.Writer) bool {
	out, isFile := stdout.(*os.File)
	other, isFileToo := stderr.(*os.File)
	if !isFile || !isFileToo || term.IsTerminal(int(out.Fd())) {
		return false
	}
	first, err := out.Stat()
	second, failure := other.Stat()
	return cmp.Or(err, failure) == nil && os.SameFile(first, second)
}

// awaitEnd leaves with the highest exit code of the job's tasks.
func (c *call) awaitEnd(id job.ID) error {
	for {
		end, err := c.client.Wait(c.context(), job.Ref{Job: id})
		if err != nil || end.State == job.Completed {
			return err
		} else if end.State.Final() {
			break
		}
		time.Sleep(time.Second) // it is held
	}
	tasks, err := c.client.Tasks(c.context(), api.TaskFilter{Jobs: []job.Ref{{Job: id}}, Since: always()})
	status := 1
	for _, task := range tasks {
		if code, _ := exitOf(task); task.State == job.Failed {
			status = max(status, code)
		}
	}
	return cmp.Or[error](err, cli.Exit(status))
}
