package access

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

// Door says where a token is good. Aeron sends its credentials in the clear, so a token that it may have
// given away must open nothing else.
type Door string

// The doors. The second is also the word that marks its tokens in the file.
const (
	MainDoor  Door = ""
	AeronDoor Door = "aeron"
)

type token struct {
	Caller
	door   Door
	digest [sha256.Size]byte
}

// Tokens is the content of a tokens file.
type Tokens []token

// Find takes the same time wherever, and however nearly, the secret matches.
func (t Tokens) Find(secret string) (caller Caller, door Door, found bool) {
	digest, at := sha256.Sum256([]byte(secret)), -1
	for i := range t {
		at = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(digest[:], t[i].digest[:]), i, at)
	}
	if at < 0 {
		return Caller{}, MainDoor, false
	}
	return t[at].Caller, t[at].door, true
}

// WatchTokens reads a file with a name, a role and a secret on each line.
func WatchTokens(path string) (*Watched[Tokens], error) {
	tokens, err := watch(func(texts []string) (Tokens, error) { return parseTokens(path, texts[0]) }, path)
	if err != nil {
		return nil, credfile.WithoutPath(err)
	}
	// A token that was taken out must stop working, whatever else is wrong with the file.
	tokens.salvage = func(texts []string) Tokens {
		good, _ := parseTokens(path, strings.Join(texts, ""))
		return good
	}
	return tokens, nil
}

// parseTokens returns the tokens of the good lines, and what is wrong with the first bad one.
func parseTokens(path, text string) (tokens Tokens, firstErr error) {
	if text == "" { // as it is for a moment while an editor saves it
		return nil, fmt.Errorf("%s is empty; to have no tokens, leave a line that starts with #", path)
	}
	lineOf := map[string]int{}
	for i, line := range strings.Split(text, "\n") {
		fields := strings.Fields(line)
		if comment := slices.IndexFunc(fields, func(f string) bool { return f[0] == '#' }); comment >= 0 {
			fields = fields[:comment]
		}
		if len(fields) == 0 {
			continue
		}
		door := MainDoor
		if len(fields) == 4 && strings.EqualFold(fields[3], string(AeronDoor)) {
			door, fields = AeronDoor, fields[:3]
		}
		caller, secret, err := parseToken(fields)
		if err == nil && lineOf[secret] > 0 {
			err = fmt.Errorf("line %d has the same secret; give each its own", lineOf[secret])
		}
		if err != nil {
			firstErr = cmp.Or(firstErr, fmt.Errorf("%s, line %d: %w", path, i+1, err))
			continue
		}
		lineOf[secret] = i + 1
		tokens = append(tokens, token{caller, door, sha256.Sum256([]byte(secret))})
	}
	return tokens, firstErr
}

func parseToken(fields []string) (caller Caller, secret string, err error) {
	if len(fields) != 3 {
		return caller, "", errors.New("write NAME ROLE SECRET, with spaces between them, " +
			"and then \"aeron\" if it is for Aeron clients")
	}
	caller.Name = fields[0]
	if !validName.MatchString(caller.Name) {
		return caller, "", errBadName
	}
	caller.Role, err = ParseRole(fields[1])
	if err != nil {
		// Grants stand in place of the role, so that a release which knows of none refuses the line.
		grants, err := ParseGrants(fields[1], Anyone)
		if err != nil {
			return caller, "", err
		}
		caller = grants.Holder(caller.Name)
	}
	secret, err = credfile.CleanSecret(fields[2])
	return caller, secret, err
}
