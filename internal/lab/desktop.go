package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"nightgrid/images"
)

// WithDesktop gives a head that has not started yet the desktop called school.
// The real command makes it once, outside the classroom, and the cache keeps it.
func (c *Classroom) WithDesktop(ctx context.Context, arch images.Arch, progress io.Writer) error {
	cache := images.DefaultCache()
	if err := cache.EnsureDesktopDrivers(ctx, arch, progress); err != nil {
		return err
	}
	kept := filepath.Join(string(cache), "school-"+string(arch))
	if _, err := os.Stat(kept); err != nil {
		if err := addDesktop(ctx, c.Program, arch, kept, progress); err != nil {
			return fmt.Errorf("make the desktop: %w", err)
		}
	}
	if err := c.StartHead(ctx, ""); err != nil { // it makes the state directory
		return err
	}
	c.KillHead()
	return exec.CommandContext(ctx, "cp", "-aT", kept, c.storeDir()).Run()
}

func (c *Classroom) storeDir() string { return filepath.Join(c.State(), "private", "images") }

func addDesktop(ctx context.Context, program string, arch images.Arch, keepIn string, progress io.Writer) error {
	c, err := New(program)
	if err != nil {
		return err
	}
	add := c.Command("image", "add", "--desktop", "--arch", string(arch), "school")
	add.Stderr = progress
	if err = c.StartHead(ctx, ""); err == nil {
		err = add.Run()
	}
	if err == nil {
		err = exec.CommandContext(ctx, "mv", c.storeDir(), keepIn).Run()
	}
	return errors.Join(err, c.Close())
}
