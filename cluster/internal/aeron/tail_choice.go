package aeron

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// tailAction is what becomes of a doubtful tail.
type tailAction string

const (
	refuseTail tailAction = ""
	keepTail   tailAction = "keep"
	dropTail   tailAction = "drop"
)

// TailChoices is the value of --doubtful-tail. Its zero value refuses every doubtful tail.
type TailChoices struct {
	all  tailAction
	byID map[int64]tailAction // by Aeron id; these go before all
}

// Set takes a list, with commas, of "keep", "drop", "ID=keep" and "ID=drop".
func (c *TailChoices) Set(list string) error {
	for choice := range strings.SplitSeq(list, ",") {
		if err := c.add(choice); err != nil {
			return err
		}
	}
	return nil
}

func (c *TailChoices) add(choice string) error {
	malformed := errors.New("use keep or drop, or ID=keep or ID=drop for one Aeron recording")
	idText, word, forOne := strings.Cut(choice, "=")
	if !forOne {
		word = choice
	}
	action := tailAction(word)
	if action != keepTail && action != dropTail {
		return malformed
	}
	contradiction := errors.New("keep and drop contradict each other; give one of them")
	if !forOne {
		if c.all != refuseTail && c.all != action {
			return contradiction
		}
		c.all = action
		return nil
	}
	id, err := strconv.ParseInt(idText, 10, 64)
	if err != nil || id < 0 {
		return malformed
	}
	if earlier, given := c.byID[id]; given && earlier != action {
		return contradiction
	}
	if c.byID == nil {
		c.byID = map[int64]tailAction{}
	}
	c.byID[id] = action
	return nil
}

// String gives the choices in the form that Set takes.
func (c *TailChoices) String() string {
	var choices []string
	if c.all != refuseTail {
		choices = append(choices, string(c.all))
	}
	for _, id := range slices.Sorted(maps.Keys(c.byID)) {
		choices = append(choices, fmt.Sprintf("%d=%s", id, c.byID[id]))
	}
	return strings.Join(choices, ",")
}

// Type names the value in the command's help.
func (c *TailChoices) Type() string { return "[ID=]keep|drop" }

func (c *TailChoices) of(id int64) tailAction {
	if action, given := c.byID[id]; given {
		return action
	}
	return c.all
}
