package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/workflow"
)

// jobOptions are what `run` and `submit` share.
type jobOptions struct {
	api.Submission
	time        time.Duration
	output, dir string
	mounts      []string
	workflow    string
	features    []string
	notify      api.Notify
}

func jobCommandWith(use, summary string, start func(*cobra.Command, api.Submission) error) *cobra.Command {
	var o jobOptions
	cmd := Command(use, summary, func(cmd *cobra.Command, args []string) error {
		if err := o.complete(cmd, args); err != nil {
			return err
		}
		return start(cmd, o.Submission)
	})
	needsCommand := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if o.workflow != "" {
			return nil
		}
		return needsCommand(cmd, args)
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the program's name is the program's
	flags.IntVar(&o.CPUs, "cpus", 1, "the `number` of CPUs on each node")
	flags.IntVar(&o.Nodes, "nodes", 1, "the `number` of nodes; the command starts on the first, and reaches the others with srun or mpirun")
	Option(cmd, &o.Memory, quantity.ParseBytes, "mem", "the `size` of memory, such as 2G (default: the CPUs' share of a node, doubled when it runs out)")
	Option(cmd, &o.Scratch, quantity.ParseBytes, "scratch", "the `size` of a fast directory in the node's RAM, $NIGHTGRID_SCRATCH, on top of --mem")
	Option(cmd, &o.IO, quantity.ParseRate, "io", "the `rate` at which the job reads and writes the head's files, such as 20M/s, which it is then held to")
	Option(cmd, &o.time, quantity.ParseDuration, "time", "the `limit` on run time, such as 90m, which a slow node stretches (default: none)")
	flags.StringVar(&o.Array, "array", "", "run one task for each number in a `list` such as 1-100, or 1-100%4 for four at a time")
	flags.StringVar(&o.dir, "dir", ".", "the `directory` in which the job starts")
	flags.StringVar(&o.Name, "name", "", "a `name` to show in listings")
	flags.StringVar(&o.output, "output", "", "write the output to a `file`; %j stands for the job and %a for the task")
	flags.StringVar((*string)(&o.Image), "image", "", "the software that the job sees: `host`, as on the head, debian, which suits any architecture, or one from \"image list\"")
	flags.StringVar((*string)(&o.Room), "room", "", "run only in this `room`")
	flags.StringArrayVar(&o.mounts, "mount", nil, "also share this `path` of the head with the job; may be repeated")
	flags.StringArrayVar(&o.After, "after", nil, "start after these `jobs` have completed, as in 12,13; or write failed:12 or any:12")
	flags.BoolVar(&o.Hold, "hold", false, "wait for \"nightgrid release\"")
	flags.IntVar(&o.Priority, "priority", 0, "come before jobs with a lower `number`, from -100 to 100; above 0 only for administrators")
	flags.IntVar(&o.Retries, "retries", 0, "run a task that fails again, up to this `number` of times")
	flags.BoolVar(&o.NoSleep, "no-sleep", false, "never save the job, and start it only where its --time fits before the next lesson")
	flags.StringVar(&o.Signal, "signal", "", "for a program that saves itself: send it a `signal` such as USR1@60, that many seconds before it must end")
	flags.BoolVar(&o.Requeue, "requeue", false, "leave the job's files as they are if it has to start again")
	flags.StringArrayVar(&o.features, "feature", nil, "run only on nodes with this `feature`; may be repeated")
	flags.StringSliceVar(&o.notify.Mail, "mail", nil, "send mail to this `address` when the job ends")
	flags.StringVar(&o.notify.Webhook, "webhook", "", "post to this `URL` when the job ends, if the site allows it")
	flags.StringVar(&o.workflow, "workflow", "", "in place of a command, run the tasks of a TOML `file`, with these options as their defaults")
	return cmd
}

// complete turns the options into a submission.
func (o *jobOptions) complete(cmd *cobra.Command, command []string) error {
	if o.CPUs < 1 {
		return &usageError{errors.New("--cpus: a job needs at least 1")}
	}
	switch {
	case o.Nodes < 1:
		return &usageError{errors.New("--nodes: a job needs at least 1")}
	case o.Nodes > 1:
		o.CPUs, o.TasksPerNode, o.MemoryPerNode = 0, o.CPUs, true
	default:
		o.Nodes = 0
	}
	o.Seconds = o.time.Seconds()
	o.Command, o.Output = api.Convert[api.Text](command), api.Text(o.output)
	o.Features = api.Convert[job.Feature](o.features)
	if o.notify.Mail != nil || o.notify.Webhook != "" {
		o.Notify = &o.notify
	}
	var err error
	if o.workflow != "" {
		if o.Workflow, err = workflow.Read(o.workflow); err != nil {
			return err
		}
		o.Name = cmp.Or(o.Name, filepath.Base(o.workflow))
	}
	return o.locate(cmd)
}

func (o *jobOptions) locate(cmd *cobra.Command) error {
	remote := remoteLogin(cmd)
	o.Key, o.AtHome = rand.Text(), remote != nil && !remote.SameFiles
	if o.AtHome {
		o.Dir, o.Mounts = api.Text(o.dir), api.Convert[api.Text](o.mounts)
		return nil
	}
	return o.inherit()
}

// inherit is for a machine that has the head's files.
func (o *jobOptions) inherit() (err error) {
	o.Umask = uint32(syscall.Umask(0))
	syscall.Umask(int(o.Umask))
	o.Env = api.Convert[api.Text](slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, tokenVariable+"=") }))
	if o.Dir, err = o.resolve(o.dir); err != nil {
		return fmt.Errorf("find the working directory: %w; change to one that exists", err)
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		_, _ = o.resolve(home) // only for its link
	}
	for _, mount := range o.mounts {
		resolved, err := o.resolve(mount)
		if err != nil {
			return fmt.Errorf("--mount: %w; name a path that exists on the head", err)
		}
		o.Mounts = append(o.Mounts, resolved)
	}
	if o.output != "" {
		dir := filepath.Dir(o.output)
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(string(o.Dir), dir)
		}
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && !strings.Contains(filepath.Dir(o.output), "%") {
			return fmt.Errorf("--output: there is no directory %s; create it first", filepath.Dir(o.output))
		}
	}
	return nil
}

// resolve follows symbolic links, and has the job find the path under the name
// that the user knows too.
func (o *jobOptions) resolve(name string) (api.Text, error) {
	known, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(known)
	if err != nil || resolved == known {
		return api.Text(resolved), err
	}
	// Link the first part that is a link, so that paths beside this one work too.
	first := known
	for at := known; at != "/"; at = filepath.Dir(at) {
		if _, err := os.Readlink(at); err == nil {
			first = at
		}
	}
	target, err := filepath.EvalSymlinks(first)
	o.Links = append(o.Links, api.Link{Path: api.Text(first), Target: api.Text(target)})
	return api.Text(resolved), err
}

func submitCommand() *cobra.Command {
	return jobCommandWith("submit COMMAND...", "Queue a job and print its id", func(cmd *cobra.Command, submission api.Submission) error {
		id, err := connect(cmd).Submit(cmd.Context(), submission)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), id)
		}
		return err
	})
}
