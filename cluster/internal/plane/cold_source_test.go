package plane

import (
	"errors"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/store"
)

// slowColdReader stays in each read until it is told to give up.
type slowColdReader struct {
	entered, giveUp chan struct{}
	closes          int
}

func (r *slowColdReader) Next(batch.Position) (store.Chunk, error) {
	r.entered <- struct{}{}
	<-r.giveUp
	return store.Chunk{}, store.ErrColdIsSlow
}

func (r *slowColdReader) Close() { r.closes++ }

func TestClosingAColdFeedDoesNotWaitForTheStore(t *testing.T) {
	reader := &slowColdReader{entered: make(chan struct{}), giveUp: make(chan struct{})}
	feed := &coldFeed{reader: reader}
	ended := make(chan error)
	go func() {
		_, err := feed.Next(time.Time{})
		ended <- err
	}()
	<-reader.entered
	feed.Close()
	if reader.closes != 0 {
		t.Fatal("the reader was closed while it was in use")
	}

	close(reader.giveUp)
	if err := <-ended; !errors.Is(err, errRetired) {
		t.Errorf("the read ended with %v", err)
	}
	feed.Close()
	if reader.closes != 1 {
		t.Errorf("the reader was closed %d times", reader.closes)
	}
}
