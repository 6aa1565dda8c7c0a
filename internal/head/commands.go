package head

import (
	"os"
	"path/filepath"
	"slices"
)

// ownCommands is this program and the directory of its Slurm names. The host image
// holds them wherever they are, if everyone may reach them, so that jobs can run them.
func ownCommands() (program, names string) {
	program, err := os.Executable()
	if err != nil || !isPublic(program) {
		return "", ""
	}
	for _, dir := range []string{filepath.Dir(program), AgentsDir()} {
		if names = filepath.Join(dir, "slurm"); isPublic(names) {
			return program, names
		}
	}
	return program, ""
}

func withOwnCommands(software []string) []string {
	program, names := ownCommands()
	return slices.Concat(software, slices.DeleteFunc([]string{program, names}, func(name string) bool { return name == "" }))
}

func isPublic(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode()&0o001 != 0 && (name == "/" || isPublic(filepath.Dir(name)))
}
