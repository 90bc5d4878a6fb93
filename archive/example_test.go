package archive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/tapedeck/tapedeck/archive"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Record three orders while tailing them, then replay the last two.
func Example() {
	dir, err := os.MkdirTemp("", "orders")
	check(err)
	defer os.RemoveAll(dir)
	a, err := archive.Open(dir, archive.Options{})
	check(err)
	defer func() { check(a.Close()) }()

	orders, err := a.Start("orders", 1, archive.StartOptions{SyncLevel: catalog.SyncData})
	check(err)
	tail, err := a.Replay(orders.ID, archive.ReplayOptions{Follow: true})
	check(err)
	go func() {
		for _, order := range []string{"buy 10", "sell 4", "buy 7"} {
			_, err := a.Append(orders.ID, []byte(order))
			check(err)
		}
		check(a.Stop(orders.ID)) // which ends the tail
	}()
	show("tail", tail)

	replay, err := a.Replay(orders.ID, archive.ReplayOptions{From: &catalog.Cursor{Position: 1}})
	check(err)
	show("replay", replay)
	// Output:
	// tail 0: buy 10
	// tail 1: sell 4
	// tail 2: buy 7
	// replay 1: sell 4
	// replay 2: buy 7
}

func show(label string, replay *archive.Replay) {
	defer replay.Close()
	for {
		message, err := replay.Next(context.Background())
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		fmt.Printf("%s %d: %s\n", label, message.Position, message.Data)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
