package nodeagent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nightgrid/internal/files/mount"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/cgroup"
	"nightgrid/nodeagent/desk"
	"nightgrid/nodeagent/system"
)

const (
	// loginPatience is for a directory service that is slow to refuse.
	loginPatience = 45 * time.Second
	// openWithin frees a PC at which a password was right and no session followed.
	openWithin = time.Minute
	// windDown lets a desktop whose session has closed finish switching the PC off.
	windDown = 30 * time.Second
	// typingFor keeps a new image from cutting into a login.
	typingFor = 10 * time.Second
	// settledAfter is when a login screen has read all that it needs.
	settledAfter = 20 * time.Second
)

// desktops shows one desktop after another. One goroutine owns it.
type desktops struct {
	*seat
	hasDrivers bool
	serial     uint64
}

// showing is one of them, with its one session.
type showing struct {
	*desktops
	desktop link.Desktop
	home    *mount.Client // nil for a guest, too
	endsAt  time.Time     // zero while the session is open
	recount func()
}

func (s *seat) showDesktops(ctx context.Context) {
	for d, shown := (&desktops{seat: s}), ""; ctx.Err() == nil; {
		if now := s.now(); !now.wantsDesktop() {
			if now.notice != shown {
				shown = now.notice
				system.Show(shown)
			}
			pause(ctx, guardEvery)
			continue
		}
		shown = "The desktop is starting."
		system.Show(shown)
		wish, err := d.show(ctx)
		system.TakeScreen()
		s.update(func(state *seatState) {
			if state.Build, state.Greeting, state.loggedIn, state.Over = (job.Digest{}), false, false, d.serial; err != nil {
				state.Failure = err.Error()
			}
		})
		switch {
		case wish != link.Stay:
			s.departure.leave(wish)
			return
		case err != nil:
			s.log.Warn("the desktop failed", "error", err)
			system.Show(fmt.Sprintf("The desktop could not start, and will try again: %v", err))
			pause(ctx, showFailureFor)
		}
	}
}

func (d *desktops) furniture(ctx context.Context) (link.Furniture, error) {
	stream, err := d.uplink.open(ctx, link.Open{Purpose: link.Furnish})
	if err != nil {
		return link.Furniture{}, err
	}
	defer stream.Close()
	furniture, _, err := wire.Receive[link.Furniture](stream)
	return furniture, err
}

func (d *desktops) loadDrivers() error {
	if d.hasDrivers {
		return nil
	}
	images := &d.runner.sandboxes.images
	tree, err := images.use(imageKey{name: link.DesktopDrivers})
	if err != nil {
		return fmt.Errorf("mount the drivers: %w", err)
	}
	if err = system.ServeDesktopDrivers(tree.dir, d.outerPID); err != nil {
		images.release(tree)
	}
	d.hasDrivers = err == nil
	return err
}

// show returns when the desktop and its session have gone.
func (d *desktops) show(ctx context.Context) (link.Exit, error) {
	furniture, err := d.furniture(ctx)
	if err != nil {
		return link.Stay, err
	}
	images := &d.runner.sandboxes.images
	img, err := images.use(imageKey{build: furniture.Desktop.Build})
	if err != nil {
		return link.Stay, fmt.Errorf("mount the image: %w", err)
	}
	defer images.release(img)
	if err := d.loadDrivers(); err != nil {
		return link.Stay, err
	}
	group, err := d.runner.tree.Yield(d.hardware.Memory)
	if err != nil {
		return link.Stay, err
	}
	defer group.Close()
	s := &showing{desktops: d, desktop: furniture.Desktop, recount: img.added.Recount}
	defer s.closeHome()
	return s.run(ctx, desk.Layout{Furniture: furniture, Image: img.dir, Hostname: d.identity.name, Etc: d.runner.sandboxes.ownFiles()}, group)
}

func (s *showing) run(ctx context.Context, layout desk.Layout, group *cgroup.Front) (link.Exit, error) {
	running, err := desk.Start(layout, group.Dir)
	if err != nil {
		return link.Stay, err
	}
	defer running.Close()
	s.update(func(state *seatState) { state.Build = s.desktop.Build })
	for ticks := time.NewTicker(guardEvery); ; {
		select {
		case <-ctx.Done():
			return link.Stay, nil
		case <-running.Ended:
			if running.Wish() == link.Stay && !s.now().Greeting {
				return link.Stay, errors.New("LightDM ended before it showed a login screen; check that the PC has a graphics card, or roll the image back")
			}
			return running.Wish(), nil
		case call := <-running.Calls:
			s.answer(ctx, call)
		case <-ticks.C:
			if s.isOver() {
				return link.Stay, nil
			}
		}
	}
}

func (s *showing) isOver() bool {
	now := s.now()
	if now.loggedIn {
		return !s.endsAt.IsZero() && time.Now().After(s.endsAt)
	}
	if !now.wantsDesktop() {
		return true
	}
	next := now.orders.Desktop // a gateway names none
	return next != s.desktop && next.Build != (job.Digest{}) && time.Since(now.touched) > typingFor
}
