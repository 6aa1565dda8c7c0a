package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"nightgrid/images"
	"nightgrid/images/source"
	"nightgrid/internal/api"
	"nightgrid/internal/chunk"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
)

func imageCommand() *cobra.Command {
	list := listing("list", "List the images that you can run", func(cmd *cobra.Command, _ []string) ([]api.Image, error) {
		return connect(cmd).Images(cmd.Context())
	}, showImages)
	remove := Command("remove IMAGE...", "Remove images; jobs that have one keep it", func(cmd *cobra.Command, args []string) error {
		client := connect(cmd)
		return forEach(cmd, args, func(name string) error { return client.RemoveImage(cmd.Context(), name) })
	})
	rollBack := Command("rollback IMAGE", "Return a desktop to the image that it replaced; again undoes that", func(cmd *cobra.Command, args []string) error {
		current, err := connect(cmd).RollBackImage(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return showImages(cmd, current)
	})
	return Group("image", "Manage desktops, and the software that jobs can run from", addImageCommand(), list, remove, rollBack)
}

func showImages(cmd *cobra.Command, list []api.Image) error {
	rows := [][]string{{"NAME", "ARCH", "USER", "ACCESS", "SIZE", "STORED", "DIGEST", "SOURCE"}}
	for _, image := range list {
		access := map[bool]string{true: "shared", false: "private"}[image.Shared]
		switch {
		case image.Previous:
			access = "previous"
		case image.Retired:
			access = "old-jobs"
		case image.Desktop:
			access += ",desktop"
		}
		rows = append(rows, []string{string(image.Name), string(image.Arch), image.User, access, image.Size.String(), image.Stored.String(), image.Digest[:12], quote(api.Text(image.Source))})
	}
	return table(cmd.OutOrStdout(), rows)
}

func addImageCommand() *cobra.Command {
	var from source.Source
	var shared, private bool
	cmd := Command("add NAME [SOURCE]", "Add an image from a registry, an archive, a directory, or apt:PACKAGE,PACKAGE", func(cmd *cobra.Command, args []string) (err error) {
		if from.Text, from.Notes = "apt:", cmd.ErrOrStderr(); len(args) > 1 {
			from.Text = args[1]
		} else if !from.Desktop {
			return &usageError{errors.New("SOURCE is missing; only --desktop needs none")}
		}
		commit := api.Commit{Source: from.Shown(), Desktop: from.Desktop}
		if shared && private {
			return &usageError{errors.New("give --shared or --private, not both")}
		} else if shared || private {
			commit.Shared = &shared
		}
		if from.Username != "" {
			if from.Password, err = readPassword(cmd); err != nil {
				return err
			}
		}
		return addImage(cmd, args[0], from, commit)
	})
	Option(cmd, &from.Arches, parseArches, "arch", "take only these `architectures`, such as amd64,arm64 (default: what the source has)")
	cmd.Flags().StringVar(&from.Username, "username", "", "log in to the registry as this `user`, with the password from standard input (default: your docker login)")
	cmd.Flags().BoolVar(&from.Desktop, "desktop", false, "make a desktop for rooms: Debian with Xfce and any apt: packages, or a source that is one")
	cmd.Flags().BoolVar(&shared, "shared", false, "let every user run it (the default for root)")
	cmd.Flags().BoolVar(&private, "private", false, "let only you run it")
	return cmd
}

func parseArches(text string) (arches []images.Arch, err error) {
	for name := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		arch, err := images.ParseArch(strings.TrimPrefix(name, "linux/"))
		if err != nil {
			return nil, err
		}
		arches = append(arches, arch)
	}
	slices.Sort(arches)
	return slices.Compact(arches), nil
}

func readPassword(cmd *cobra.Command) (string, error) {
	if term.IsTerminal(syscall.Stdin) {
		fmt.Fprint(cmd.ErrOrStderr(), "Password: ")
		defer fmt.Fprintln(cmd.ErrOrStderr())
		password, err := term.ReadPassword(syscall.Stdin)
		return string(password), err
	}
	lines := bufio.NewScanner(cmd.InOrStdin())
	if !lines.Scan() {
		return "", errors.New("--username needs a password; pipe it in as one line")
	}
	return lines.Text(), nil
}

func addImage(cmd *cobra.Command, name string, from source.Source, commit api.Commit) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client := connect(cmd)
	upload, err := client.BeginUpload(ctx, api.NewImage{Name: name, Desktop: from.Desktop})
	if err != nil {
		return err
	}
	sender := &chunkSender{put: func(batch []byte) error { return client.PutChunks(ctx, upload, batch) }, progress: io.Discard}
	if term.IsTerminal(syscall.Stderr) {
		sender.progress = cmd.ErrOrStderr()
	}
	from.Sink = sender.add
	if commit.Manifests, err = from.Read(ctx); err == nil {
		err = sender.put(sender.batch.Bytes())
	}
	if fmt.Fprint(sender.progress, "\r\x1b[K"); err != nil {
		brief, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		_ = client.AbandonUpload(brief, upload) // or else it expires
		return err
	}
	added, err := client.CommitUpload(ctx, upload, commit)
	if err != nil {
		return err
	}
	return showImages(cmd, added)
}

// chunkSender gathers chunks into requests.
type chunkSender struct {
	put      func([]byte) error
	progress io.Writer

	mu    sync.Mutex
	batch bytes.Buffer
	read  quantity.Bytes
}

func (s *chunkSender) add(packed chunk.Packed, plain int) error {
	const fullAt, showEvery = api.MaxRequest / 4, 8 * quantity.MiB
	s.mu.Lock()
	err := wire.NewEncoder(&s.batch).Encode(packed)
	if s.read += quantity.Bytes(plain); s.read%showEvery < quantity.Bytes(plain) {
		fmt.Fprintf(s.progress, "\r\x1b[K%v read", s.read)
	}
	var full []byte
	if s.batch.Len() >= fullAt {
		full, s.batch = s.batch.Bytes(), bytes.Buffer{}
	}
	if s.mu.Unlock(); full == nil || err != nil {
		return err
	}
	return s.put(full)
}
