package main

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"nightgrid/images"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

var programs string

func TestMain(m *testing.M) {
	if flag.Parse(); *withSlow {
		labtest.Main(m, labtest.Static, &programs, "nightgrid/cmd/...")
	} else {
		labtest.Main(m, labtest.Race, &programs, "nightgrid/cmd/nightgrid")
	}
}

// story is one script's head, nodes and users.
type story struct {
	labtest.Room
	users  map[string]labtest.User
	agents map[string]*lab.Process
	heads  map[string]labtest.Room
	config string
}

// TestStories runs the scripts in testdata, in which these commands exist too:
//
//	serve [CONFIG [OPTION...]]   start the head
//	agent NAME [OPTION...]       join a node
//	machine NUMBER [OPTION...]   join the node nodeNUMBER from a machine of its own
//	member NAME [OPTION...]      start a further head on a machine of its own, which joins the first time
//	at NAME                      take the users to a head; the first is called head
//	halt NAME                    end a node with SIGTERM, or a head with SIGKILL
//	mute|unmute NAME             drop all that a head's machine sends, or no longer
//	daemon PROGRAM [ARG...]      start a server in the directory of the config
//	alice|bob|root SCRIPT        run a shell's line as that user, at home
func TestStories(t *testing.T) {
	t.Parallel()
	tell(t, "testdata", func(*story, scriptCommands) {})
}

type scriptCommands = map[string]func(*testscript.TestScript, bool, []string)

// tell runs a directory's scripts. prepare may add commands.
func tell(t *testing.T, dir string, prepare func(*story, scriptCommands)) {
	// A classroom has no way out.
	if _, err := images.DefaultCache().EnsureCRIU(t.Context(), images.Native, os.Stderr); err != nil {
		t.Fatal(err)
	}
	scripts, _ := filepath.Glob(dir + "/*.txtar")
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			t.Parallel()
			if text, _ := os.ReadFile(script); strings.Contains(string(text), "\nstop ") {
				t.Fatal("testscript's own stop passes the story without running the rest; use halt")
			}
			s := &story{Room: labtest.New(t, programs), agents: map[string]*lab.Process{}}
			s.heads = map[string]labtest.Room{"head": s.Room}
			s.users = map[string]labtest.User{"alice": s.AddUser("alice"), "bob": s.AddUser("bob"), "root": s.Root()}
			commands := scriptCommands{
				"serve": s.serve, "agent": s.agent, "machine": s.machine, "member": s.member, "at": s.at, "halt": s.halt, "daemon": s.daemon,
				"mute":   func(ts *testscript.TestScript, _ bool, args []string) { ts.Check(s.heads[args[0]].Mute(lab.Switch)) },
				"unmute": func(ts *testscript.TestScript, _ bool, args []string) { ts.Check(s.heads[args[0]].Unmute(lab.Switch)) },
			}
			for name := range s.users {
				commands[name] = func(ts *testscript.TestScript, fails bool, args []string) { shell(ts, s.users[name], fails, args) }
			}
			prepare(s, commands)
			testscript.Run(t, testscript.Params{Files: []string{script}, Cmds: commands, Setup: s.handOut})
		})
	}
}

// handOut moves the script's files beneath each user's name into that home.
func (s *story) handOut(env *testscript.Env) (err error) {
	for name, user := range s.users {
		if dir := filepath.Join(env.WorkDir, name); os.Mkdir(dir, 0o755) != nil {
			err = errors.Join(err, os.CopyFS(user.Home, os.DirFS(dir)))
			s.users["root"].Shell("chown -R " + name + ": " + user.Home)
		}
		env.Setenv(strings.ToUpper(name), user.Home)
	}
	return err
}

func (s *story) serve(ts *testscript.TestScript, _ bool, args []string) {
	if len(args) > 0 {
		s.config, args = strings.ReplaceAll(ts.ReadFile(args[0]), "$ALICE", s.users["alice"].Home), args[1:]
	}
	ts.Check(s.StartHead(s.Context(), s.config, args...))
}

func (s *story) agent(ts *testscript.TestScript, _ bool, args []string) {
	agent, err := s.Join(s.Context(), args[0], args[1:]...)
	ts.Check(err)
	s.agents[args[0]] = agent
}

func (s *story) machine(ts *testscript.TestScript, _ bool, args []string) {
	number, err := strconv.Atoi(args[0])
	ts.Check(err)
	_, s.agents["node"+args[0]], err = s.JoinFromSwitch(s.Context(), number, args[1:]...)
	ts.Check(err)
}

func (s *story) member(ts *testscript.TestScript, _ bool, args []string) {
	name, options := args[0], args[1:]
	if _, known := s.heads[name]; !known {
		s.heads[name] = s.FurtherHead(len(s.heads) + 1)
		options = append(options, "--name", name, "--join", strings.TrimSpace(s.users["root"].Run("head", "token")))
	}
	member := s.heads[name]
	ts.Check(member.StartHead(s.Context(), "", append(options, member.Listening()...)...))
}

func (s *story) at(_ *testscript.TestScript, _ bool, args []string) {
	for name, user := range s.users {
		s.users[name] = user.In(s.heads[args[0]])
	}
}

func (s *story) daemon(ts *testscript.TestScript, _ bool, args []string) {
	_, err := s.Start(&exec.Cmd{Path: args[0], Args: args, Dir: s.Dir})
	ts.Check(err)
}

func (s *story) halt(ts *testscript.TestScript, _ bool, args []string) {
	if head, found := s.heads[args[0]]; found {
		head.KillHead()
		return
	}
	ts.Check(s.agents[args[0]].Stop())
}

func shell(ts *testscript.TestScript, user labtest.User, fails bool, args []string) {
	// await slows down, or a dozen stories' polling would starve what they wait for.
	const helpers = `await() { local tries=0; until eval "$1" > /dev/null 2>&1; do
		((++tries != 60)) || echo "still waiting for: $1" >&2
		sleep $((tries < 10 ? tries * 50 : 500))e-3
	done; }; `
	expect(ts, user, fails, "/bin/bash", "-ec", "PATH="+programs+":"+programs+"/slurm:$PATH; "+helpers+strings.Join(args, " "))
}

func expect(ts *testscript.TestScript, user labtest.User, fails bool, program string, args ...string) {
	result, ended := user.Attempt(program, args...)
	_, _ = ts.Stdout().Write([]byte(result.Stdout))
	_, _ = ts.Stderr().Write([]byte(result.Stderr))
	if !ended {
		ts.Fatalf("it did not end")
	} else if fails != (result.Status != 0) {
		ts.Fatalf("it ended with status %d", result.Status)
	}
}
