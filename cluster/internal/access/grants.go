package access

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxGrantsSize lets grants fit in a request's header, even if every byte has to be escaped.
const maxGrantsSize = 4 << 10

// Grants limits a credential to some channels. It is a list of roles and patterns, as ParseGrants has put it in
// order: "read:ref/prices,write:fx/*". Empty, it is no limit. It is text so that callers can be compared with ==.
type Grants string

// ParseGrants reads patterns with commas between them. In a pattern, * stands for any text, slashes included. One
// that does not begin with a role and a colon gets the usual role, unless that is Anyone.
func ParseGrants(written string, usual Role) (Grants, error) {
	if len(written) > maxGrantsSize {
		return "", errGrantsTooLong
	}
	var all []string
	for entry := range strings.SplitSeq(written, ",") {
		role, pattern := splitGrant(strings.TrimSpace(entry))
		if role == Anyone {
			role = usual
		}
		if role < Read || role > Admin {
			return "", ErrNoRole
		}
		if err := checkPattern(pattern); err != nil {
			return "", err
		}
		all = append(all, role.String()+":"+pattern)
	}
	slices.Sort(all)
	grants := Grants(strings.Join(slices.Compact(all), ","))
	if len(grants) > maxGrantsSize {
		return "", errGrantsTooLong
	}
	return grants, nil
}

// ErrNoRole is for a pattern that has no role of its own where there is no usual one.
var ErrNoRole = errors.New("the role must be read, write or admin, " +
	"or a list of those with channels, such as write:fx/*,read:ref/prices")

var errGrantsTooLong = fmt.Errorf("the list of channels is over %d bytes long with their roles; "+
	"cover them with fewer patterns, such as fx/*", maxGrantsSize)

// splitGrant gives Anyone and the whole entry if that does not begin with a role. A channel may have colons too.
func splitGrant(entry string) (role Role, pattern string) {
	prefix, pattern, found := strings.Cut(entry, ":")
	role, err := ParseRole(prefix)
	if !found || err != nil {
		return Anyone, entry
	}
	return role, pattern
}

func checkPattern(pattern string) error {
	unfit := func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }
	switch {
	case pattern == "":
		return errors.New("the list of channels has an empty entry; write it like fx/*,ref/prices")
	case !utf8.ValidString(pattern) || strings.ContainsFunc(pattern, unfit):
		return errors.New("a channel's pattern has a space or an unprintable character; " +
			"put commas between channels, and * for such a character in a name")
	}
	return nil
}

func (g Grants) all() iter.Seq2[Role, string] {
	return func(yield func(Role, string) bool) {
		for entry := range strings.SplitSeq(string(g), ",") {
			if !yield(splitGrant(entry)) {
				return
			}
		}
	}
}

// Entries returns each role with its pattern, such as "write:fx/*".
func (g Grants) Entries() []string {
	return strings.FieldsFunc(string(g), func(r rune) bool { return r == ',' })
}

// Holder returns the caller who has these grants and no other right.
func (g Grants) Holder(name string) Caller {
	caller := Caller{Name: name, Grants: g}
	for role := range g.all() {
		caller.Role = max(caller.Role, role)
	}
	return caller
}

// roleOn returns the highest role whose pattern matches, or Anyone.
func (g Grants) roleOn(channel string) (highest Role) {
	for role, pattern := range g.all() {
		if role > highest && matches(pattern, channel) {
			highest = role
		}
	}
	return highest
}

// matches differs from path.Match in that * crosses slashes, and that ? and [ are ordinary, as in Aeron's channels.
func matches(pattern, channel string) bool {
	head, pattern, starred := strings.Cut(pattern, "*")
	if !starred {
		return channel == head
	}
	rest, found := strings.CutPrefix(channel, head)
	for found {
		var part string
		part, pattern, starred = strings.Cut(pattern, "*")
		if !starred {
			return strings.HasSuffix(rest, part)
		}
		_, rest, found = strings.Cut(rest, part)
	}
	return false
}
