package step

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

func hold(input io.Reader) (status int) {
	told, read := make(chan os.Signal, 1), make(chan int)
	signal.Notify(told, unix.SIGTERM)
	go func() {
		var status int
		if _, err := fmt.Fscanln(input, &status); err == nil {
			read <- status
		}
	}()
	select {
	case status = <-read:
		return status
	case <-told:
	}
	// Its end is that of all others, which have had the signal too and may need a moment.
	for unix.Kill(-1, 0) == nil {
		time.Sleep(10 * time.Millisecond)
	}
	return 0
}
