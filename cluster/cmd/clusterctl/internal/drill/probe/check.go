package probe

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// History is what a producer knows. Orders are numbered from 0.
type History struct {
	Sent int
	// Acknowledged has the position of each order that was. The rest may be stored or not.
	Acknowledged []client.Position
	// GivenUp lists, in order, those that the producer was told were lost. They must not be stored.
	GivenUp []int
}

// Unacknowledged stands in History.Acknowledged for an order that was given up before it had a position.
const Unacknowledged = client.Position(math.MaxUint64)

// Defects counts messages by what is wrong with them. One may count under several kinds.
type Defects struct {
	// Lost were acknowledged, and have no intact copy.
	Lost int `json:"lost"`
	// Duplicated are stored more than once.
	Duplicated int `json:"duplicated"`
	// Moved are not at the position that was acknowledged, or are there after they were reported lost.
	Moved int `json:"moved"`
	// Reordered come after one that was sent later.
	Reordered int `json:"reordered"`
	// Altered are not the bytes of any that was sent.
	Altered int `json:"altered"`
}

// Copy is what one member's files hold.
type Copy struct {
	Member   string `json:"member"`
	Messages int    `json:"messages"`
	Defects
}

// flaws holds the defects of each kind: orders by number, and altered messages by position.
type flaws struct {
	lost, duplicated, moved, reordered map[int]bool
	altered                            map[client.Position]bool
}

func (f *flaws) count() Defects {
	return Defects{len(f.lost), len(f.duplicated), len(f.moved), len(f.reordered), len(f.altered)}
}

// Checker compares copies with a history.
type Checker struct {
	history History
	flaws   flaws
}

// NewChecker returns a checker that has seen no copy.
func NewChecker(history History) *Checker {
	return &Checker{
		history, flaws{map[int]bool{}, map[int]bool{}, map[int]bool{}, map[int]bool{}, map[client.Position]bool{}},
	}
}

// Total counts the defects of all copies so far. One that several members share counts once.
func (c *Checker) Total() Defects { return c.flaws.count() }

// ReadBack checks a member's own files. It fails unless they are read to the end and have no defect.
func (c *Checker) ReadBack(
	ctx context.Context, from *client.Client, id client.RecordingID, member string,
) (Copy, error) {
	return c.check(member, func(yield func(client.Message, error) bool) {
		reader, err := from.Replay(ctx, id, client.ReplayOptions{Member: member})
		if err != nil {
			yield(client.Message{}, err)
			return
		}
		defer reader.Close()
		reader.Messages(ctx)(yield)
	})
}

func (c *Checker) check(member string, messages iter.Seq2[client.Message, error]) (Copy, error) {
	found := Copy{Member: member}
	var first string
	note := func(count *int, format string, args ...any) {
		*count++
		if first == "" {
			first = fmt.Sprintf(format, args...)
		}
	}
	acknowledged := c.history.Acknowledged
	copies := make([]int, c.history.Sent)
	highest := -1
	for message, err := range messages {
		if err != nil {
			return found, fmt.Errorf("could not read back %s's files: %w", member, err)
		}
		found.Messages++
		number, intact := c.recognize(message.Data)
		if !intact {
			c.flaws.altered[message.Position] = true
			note(&found.Altered, "position %d holds %.80q, which was never sent", message.Position, message.Data)
			continue
		}
		copies[number]++
		if copies[number] == 2 {
			c.flaws.duplicated[number] = true
			note(&found.Duplicated, "order %d is stored again at position %d", number, message.Position)
		}
		if copies[number] > 1 {
			continue
		}
		if c.history.hasGivenUp(number) {
			c.flaws.moved[number] = true
			note(&found.Moved, "order %d was reported lost, but is at position %d", number, message.Position)
		} else if number < len(acknowledged) && acknowledged[number] != message.Position {
			c.flaws.moved[number] = true
			note(&found.Moved, "order %d was acknowledged at position %d, but is at %d",
				number, acknowledged[number], message.Position)
		}
		if number < highest {
			c.flaws.reordered[number] = true
			note(&found.Reordered, "order %d comes after order %d", number, highest)
		}
		highest = max(highest, number)
	}
	for number, position := range acknowledged {
		if copies[number] == 0 && !c.history.hasGivenUp(number) {
			c.flaws.lost[number] = true
			note(&found.Lost, "order %d, acknowledged at position %d, is missing", number, position)
		}
	}
	if first != "" {
		return found, fmt.Errorf("%s has %s; for one, %s", member, found.describe(), first)
	}
	return found, nil
}

func (c *Checker) recognize(data []byte) (number int, intact bool) {
	digits, _, _ := bytes.Cut(data, []byte(","))
	number, err := strconv.Atoi(string(digits))
	wasSent := err == nil && 0 <= number && number < c.history.Sent
	return number, wasSent && bytes.Equal(data, appendOrder(nil, number))
}

func (d Defects) describe() string {
	var parts []string
	kinds := []string{"lost", "duplicated", "moved", "reordered", "altered"}
	for i, count := range []int{d.Lost, d.Duplicated, d.Moved, d.Reordered, d.Altered} {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, kinds[i]))
		}
	}
	return strings.Join(parts, ", ")
}
