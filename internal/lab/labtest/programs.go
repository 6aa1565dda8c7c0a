// Package labtest drives a virtual classroom from tests, as its users would.
package labtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"nightgrid/internal/slurm"
)

// Build is how the programs under test are compiled.
type Build string

// The builds. Each is also its directory beneath $NIGHTGRID_TEST_PROGRAMS.
const (
	Static Build = "static" // as released; only these can boot
	Race   Build = "race"
)

// Main puts the programs in a directory that every user can reach, and runs the
// tests. `make test` builds them beforehand, so that sudo need not compile.
func Main(m *testing.M, build Build, programs *string, packages ...string) {
	dir, err := os.MkdirTemp("", "nightgrid-programs-")
	if err == nil {
		defer os.RemoveAll(dir)
		err = os.Chmod(dir, 0o755)
	}
	if err == nil {
		err = errors.Join(build.into(dir, packages), linkSlurmNames(dir))
	}
	if err != nil {
		panic(err)
	}
	*programs = dir
	m.Run()
}

func linkSlurmNames(dir string) error {
	err := os.Mkdir(filepath.Join(dir, "slurm"), 0o755)
	for _, name := range slurm.Names() {
		err = errors.Join(err, os.Symlink("../nightgrid", filepath.Join(dir, "slurm", name)))
	}
	return err
}

func (b Build) into(dir string, packages []string) error {
	if built := os.Getenv("NIGHTGRID_TEST_PROGRAMS"); built != "" {
		return os.CopyFS(dir, os.DirFS(filepath.Join(built, string(b))))
	}
	if b == Race {
		return goBuild([]string{"CGO_ENABLED=1"}, append([]string{"-race", "-o", dir}, packages...)...)
	}
	const strip = "-ldflags=-s -w"
	return errors.Join(goBuild([]string{"CGO_ENABLED=0"}, append([]string{"-trimpath", strip, "-o", dir}, packages...)...),
		goBuild([]string{"CGO_ENABLED=0", "GOARCH=arm64"}, "-trimpath", strip, "-o", filepath.Join(dir, "nightgrid-agent-arm64"), "nightgrid/cmd/nightgrid-agent"))
}

func goBuild(env []string, args ...string) error {
	cmd := exec.Command("go", append([]string{"build"}, args...)...) //nolint:noctx // the tests' timeout covers it
	cmd.Env = append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the programs: %w\n%s", err, output)
	}
	return nil
}
