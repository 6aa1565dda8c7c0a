package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"nightgrid/internal/api"
	"nightgrid/internal/calendar"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
)

const dayAndTime = "Mon 2006-01-02 15:04"

func roomsCommand() *cobra.Command {
	return listing("rooms", "List the rooms, their modes and what they have given", func(cmd *cobra.Command, _ []string) ([]api.Room, error) {
		return connect(cmd).Rooms(cmd.Context())
	}, showRooms)
}

func showRooms(cmd *cobra.Command, rooms []api.Room) error {
	rows := [][]string{{"ROOM", "MODE", "UNTIL", "RUNNING", "CORE-HOURS", "HOURS-ON", "KWH", "WHY"}}
	for _, r := range rooms {
		until := ""
		if !r.Until.IsZero() {
			until = r.Until.Local().Format(dayAndTime + " MST")
		}
		rows = append(rows, []string{string(r.Name), string(r.Mode), until, fmt.Sprintf("%d/%d", r.Running, r.Machines),
			fmt.Sprintf("%.1f", r.CoreHours), fmt.Sprintf("%.1f", r.PoweredHours), fmt.Sprintf("%.1f", r.KilowattHours), r.Why})
	}
	err := table(cmd.OutOrStdout(), rows)
	for _, r := range rooms {
		for _, warning := range r.Warnings {
			Say(cmd, "%s: %s", r.Name, warning)
		}
	}
	return err
}

func roomCommand() *cobra.Command {
	var change api.RoomChange
	var span time.Duration
	set := Command("set ROOM MODE", "Put a room in the mode grid, desktop or off, or back to auto", func(cmd *cobra.Command, args []string) error {
		change.Mode, change.Seconds = room.Mode(strings.ToLower(args[1])), span.Seconds()
		changed, err := connect(cmd).SetRoom(cmd.Context(), args[0], change)
		if err != nil {
			return err
		}
		return showRooms(cmd, []api.Room{changed})
	})
	Option(set, &span, quantity.ParseDuration, "for", "go back to auto after this `time` (default: grid lasts until the next lesson, the others until auto)")
	set.Flags().BoolVar(&change.Force, "force", false, "stay in grid mode through lessons; needs --for")
	return Group("room", "Manage rooms", set, planCommand(),
		Command("confirm-clock", "Vouch for the head's clock until it restarts or is stepped", func(cmd *cobra.Command, _ []string) error {
			now, err := connect(cmd).ConfirmClock(cmd.Context())
			if err == nil {
				Say(cmd, "timetables now take it that it is %s", now.Local().Format(dayAndTime+" MST"))
			}
			return err
		}))
}

// planOptions show a head's room, or try out a calendar with no head.
type planOptions struct {
	calendar.Query
	source   calendar.Source
	from, to string
}

func planCommand() *cobra.Command {
	var o planOptions
	cmd := listing("plan [ROOM]", "Show the times that lessons take", o.lessons, o.show)
	cmd.Args = cobra.ArbitraryArgs
	cmd.Flags().StringVar((*string)(&o.source), "calendar", "", "read this iCalendar or CSV `file`, or URL, instead of a room's timetable")
	cmd.Flags().StringVar(&o.Location, "location", "", "keep only the lessons whose place has these `words`")
	Option(cmd, &o.Zone, calendar.ParseZone, "zone", "the room's time `zone`, such as Europe/Berlin")
	cmd.Flags().StringVar(&o.from, "from", "", "the first `day`, such as 2027-01-11 (default: today)")
	cmd.Flags().StringVar(&o.to, "to", "", "the `day` after the last (default: a week on)")
	return cmd
}

func (o *planOptions) lessons(cmd *cobra.Command, args []string) (lessons []room.Span, err error) {
	if len(args) == 1 && o.source == "" && o.Location == "" {
		return connect(cmd).Lessons(cmd.Context(), args[0], o.from, o.to)
	}
	if len(args) > 0 || o.source == "" || o.Zone == nil {
		return nil, &usageError{errors.New("write it as `nightgrid room plan ROOM`, or `nightgrid room plan --calendar FILE --zone ZONE`")}
	}
	if o.Within, err = room.Days(o.from, o.to, o.Zone, time.Now()); err != nil {
		return nil, &usageError{err}
	}
	text, err := o.source.Fetch(cmd.Context())
	if err != nil {
		return nil, err
	}
	result, err := calendar.Read(cmd.Context(), text, o.Query)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", o.source, err)
	}
	for _, warning := range result.Warnings {
		Say(cmd, "%v: %s", o.source, warning)
	}
	return result.Lessons, nil
}

func (o *planOptions) show(cmd *cobra.Command, lessons []room.Span) error {
	rows, zone := [][]string{{"START", "END"}}, cmp.Or(o.Zone, time.Local)
	for _, lesson := range lessons {
		rows = append(rows, []string{lesson.Start.In(zone).Format(dayAndTime + " MST"), lesson.End.In(zone).Format(dayAndTime + " MST")})
	}
	return table(cmd.OutOrStdout(), rows)
}
