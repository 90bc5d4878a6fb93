package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
)

const maxMessageSize = 1 << 20

// addresses reaches the single-node archive that the examples and most tests share.
var addresses []string

func TestMain(m *testing.M) {
	if err := withSharedMember(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withSharedMember(m *testing.M) error {
	dir, err := os.MkdirTemp("", "tapedeck-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var stop func() error
	addresses, stop = serve(dir)
	if err = awaitMember(addresses); err == nil && m.Run() != 0 {
		err = errors.New("some tests failed")
	}
	return errors.Join(err, stop(), goleak.Find())
}

// serve runs a single-node archive in this process.
func serve(dir string) (addresses []string, stop func() error) {
	config := cluster.DefaultConfig()
	config.Name, config.Listen, config.MaxMessageSize = "n1", "127.0.0.1:0", maxMessageSize
	config.DataDir, config.RunDir, config.Socket = filepath.Join(dir, "data"), filepath.Join(dir,
		"run"), filepath.Join(dir, "socket")
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- cluster.Run(ctx, config) }()
	return []string{"unix:" + config.Socket}, func() error {
		cancel()
		return <-ended
	}
}

func awaitMember(addresses []string) error {
	c, err := client.New(addresses, client.Options{Timeout: time.Minute})
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.List(context.Background(), client.Filter{})
	return err
}
