package peers

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"nightgrid/internal/lab"
)

// CondorPool is what every machine of the pool has in its config.
const CondorPool = "CONDOR_HOST = " + lab.HeadAddress + `
TRUST_DOMAIN = peer
UID_DOMAIN = $(FULL_HOSTNAME)
ENABLE_IPV6 = False
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, IDTOKENS
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = condor@*
ALLOW_NEGOTIATOR = condor@*
UPDATE_INTERVAL = 2
`

const condorManager = CondorPool + `RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = /tmp
LOG = /tmp
SPOOL = /tmp/spool
RUN = /tmp
LOCK = /tmp
LOCAL_CONFIG_FILE =
SEC_PASSWORD_DIRECTORY = /tmp/keys
DAEMON_LIST = MASTER, COLLECTOR, NEGOTIATOR, SCHEDD
NETWORK_INTERFACE = ` + lab.HeadAddress + `
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 2
BASE_CGROUP =
`

const nobody = 65534

// HTCondor is a pool with no machine to run jobs. Debian 12 lacks it, so it runs from a tree of a later release.
type HTCondor struct {
	// Dir is the /tmp of its commands.
	Dir  string
	tree string
	room *lab.Classroom
}

// StartHTCondor returns once the pool takes jobs.
func StartHTCondor(ctx context.Context, room *lab.Classroom, tree string) (*HTCondor, error) {
	h := &HTCondor{Dir: room.Path("htcondor"), tree: tree, room: room}
	err := errors.Join(os.MkdirAll(h.Dir+"/keys", 0o700), os.Chmod(h.Dir, 0o777|os.ModeSticky), os.WriteFile(h.Dir+"/config", []byte(condorManager), 0o644))
	for name, source := range map[string]string{"tmp": h.Dir, "proc": "/proc", "dev": "/dev"} {
		err = errors.Join(err, room.Do(func() error { return unix.Mount(source, filepath.Join(tree, name), "", unix.MS_BIND|unix.MS_REC, "") }))
	}
	if err == nil {
		_, err = output(room, h.command(0, "mkdir spool; chown condor spool"))
	}
	if err == nil {
		_, err = room.StartLogged(h.command(0, "exec condor_master -f"), room.Path("condor_master.log"))
	}
	if err != nil {
		return nil, err
	}
	return h, room.Await(ctx, "HTCondor's queue", func() bool { queues, _ := h.Run("condor_status -schedd -af Name"); return queues != "" })
}

func (h *HTCondor) command(uid uint32, script string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/bin/sh", Args: []string{"sh", "-ec", script}, Dir: "/tmp", Env: []string{"PATH=/usr/bin:/usr/sbin", "CONDOR_CONFIG=/tmp/config"},
		SysProcAttr: &syscall.SysProcAttr{Chroot: h.tree, Credential: &syscall.Credential{Uid: uid, Gid: uid}},
	}
}

// Run gives what a shell's line prints, as an ordinary user.
func (h *HTCondor) Run(script string) (string, error) {
	return output(h.room, h.command(nobody, script))
}

// Token lets a machine join.
func (h *HTCondor) Token() (string, error) {
	token, err := output(h.room, h.command(0, "condor_token_create -identity condor@peer"))
	return strings.TrimSpace(token) + "\n", err
}
