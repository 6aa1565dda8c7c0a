package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// System returns the directory of a small Debian 13 root with the packages and
// all that they need, and fetches it first if the cache has none by that name.
// None of the packages' scripts is run, so it suits any architecture.
func (c Cache) System(ctx context.Context, name string, arch Arch, packages []string, progress io.Writer) (string, error) {
	dir := filepath.Join(string(c), name+"-"+string(arch))
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	return dir, c.replace(dir, func(_, root string) error {
		if _, err := os.Stat(dir); err == nil {
			return errUnchanged
		}
		fmt.Fprintf(progress, "Fetching a small %s system from Debian 13.\n", arch)
		if err := bootstrap(ctx, arch, root, nil, progress, "--include="+strings.Join(packages, ",")); err != nil {
			return err
		}
		for _, tree := range []string{"bin", "sbin", "lib", "lib64"} {
			_ = os.Symlink("usr/"+tree, filepath.Join(root, tree)) // base-files brings them, if it is among the packages
		}
		return nil
	})
}
