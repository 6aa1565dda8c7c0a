// Package setup writes a site's first config from a look at the network and a few answers.
//
// It guesses nothing that could cost a class its room or a network its DHCP: without
// a person to ask, the hours must be given, and no addresses are handed out unless a range is.
package setup

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"nightgrid/bootserver"
	"nightgrid/internal/calendar"
	"nightgrid/internal/job"
	"nightgrid/internal/room"
)

// None answers the questions for a range and for hours.
const None = "none"

// Answers are as they were typed. An empty one is asked for.
type Answers struct{ Interface, Range, Room, Zone, Hours string }

// Interview fills in Answers.
type Interview struct {
	In  *bufio.Scanner // nil if nobody is there
	Out io.Writer
}

type question struct {
	option, text string
	suggestion   string
	// guessable is true if the suggestion will do with nobody there.
	guessable bool
	answer    *string
	check     func(string) error
}

func (i Interview) ask(q question) error {
	if *q.answer = strings.TrimSpace(*q.answer); *q.answer == "" && i.In == nil {
		if !q.guessable || q.suggestion == "" {
			return fmt.Errorf("%s Answer with --%s", q.text, q.option)
		}
		*q.answer = q.suggestion
	}
	if *q.answer != "" {
		if err := q.check(*q.answer); err != nil {
			return fmt.Errorf("--%s: %w", q.option, err)
		}
		return nil
	}
	for {
		fmt.Fprintf(i.Out, "%s [%s] ", q.text, q.suggestion)
		if !i.In.Scan() {
			return errors.New("a question was not answered, so nothing was written")
		}
		if *q.answer = strings.Trim(i.In.Text(), " \t\r\"'"); *q.answer == "" {
			*q.answer = q.suggestion
		}
		err := q.check(*q.answer)
		if err == nil {
			return nil
		}
		fmt.Fprintln(i.Out, err)
	}
}

func isNone(text string) bool {
	return slices.Contains([]string{None, "no", "never"}, strings.ToLower(text))
}

// Complete asks for what is missing, and checks what is not.
func (i Interview) Complete(ctx context.Context, a *Answers) error {
	if err := i.network(ctx, a); err != nil {
		return err
	}
	for _, q := range []question{
		{"room", "What is the room called?", "Lab 1", true, &a.Room, func(text string) error {
			_, err := room.ParseName(job.RoomName(text))
			return err
		}},
		{"zone", "Which time zone is it in?", ownZone(), ownZone() != "", &a.Zone, func(text string) error {
			_, err := calendar.ParseZone(text)
			return err
		}},
		{"hours", "When do classes need it? Put ; between several, or say " + None + ".", "Mon-Fri 07:30-18:00", false, &a.Hours, func(text string) (err error) {
			for _, line := range splitHours(text) {
				_, wrong := room.ParseHours(line)
				err = errors.Join(err, wrong)
			}
			return err
		}},
	} {
		if err := i.ask(q); err != nil {
			return err
		}
	}
	return nil
}

// splitHours gives no line for None, and else at least one.
func splitHours(text string) (lines []string) {
	if isNone(text) {
		return nil
	}
	for line := range strings.SplitSeq(strings.Trim(text, "; "), ";") {
		lines = append(lines, strings.TrimSpace(line))
	}
	return lines
}

func (i Interview) network(ctx context.Context, a *Answers) error {
	cards, err := listCards()
	if err != nil {
		return err
	}
	var chosen card
	if err := i.ask(question{"interface", fmt.Sprintf("Which interface leads to the PCs: %s?", describe(cards)), likeliest(cards), len(cards) == 1, &a.Interface, func(text string) error {
		at := slices.IndexFunc(cards, func(c card) bool { return strings.EqualFold(c.name, text) })
		if at < 0 {
			return fmt.Errorf("this machine has no wired interface %.40q; choose one of: %s", text, describe(cards))
		}
		chosen = cards[at]
		return nil
	}}); err != nil {
		return err
	}
	a.Interface = chosen.name
	fmt.Fprintf(i.Out, "Listening for DHCP servers on %s.\n", chosen.name)
	owner, err := chosen.survey(ctx, i.Out)
	if err != nil {
		return err
	}
	q := question{option: "dhcp-range", answer: &a.Range, suggestion: None, guessable: chosen.address.IsValid()}
	q.check = func(text string) error {
		if isNone(text) {
			return chosen.checkProxy()
		}
		addresses, err := bootserver.ParseRange(text)
		if err == nil && owner.IsValid() {
			err = fmt.Errorf("the DHCP server at %v already hands out addresses on %s; leave out the range", owner, chosen.name)
		}
		return errors.Join(err, chosen.checkRange(addresses))
	}
	if owner.IsValid() {
		fmt.Fprintf(i.Out, "%v gives the addresses there, so the head only adds a boot file.\n", owner)
		return Interview{Out: i.Out}.ask(q)
	}
	q.text = fmt.Sprintf("No DHCP server answers. If the network is yours alone, which addresses may the head hand out, such as %s?", chosen.someRange())
	if !q.guessable {
		q.suggestion = chosen.someRange()
	}
	return i.ask(q)
}
