package catalog

import (
	"encoding/binary"
	"reflect"
	"slices"
	"strings"
	"unique"
)

// largestPacked bounds what a lookup has to unpack, in bytes.
const largestPacked = 1024

// shelved is a recording as a catalog keeps it in memory. A stopped one is packed into a string, which takes
// a fifth of the room and which the garbage collector need not read. The packed form is never stored or sent.
type shelved struct {
	whole  *Recording
	packed string
	// crew is the last span's leader and voters, packed. Most recordings have the same few.
	crew unique.Handle[string]
}

type crew struct {
	Leader MemberID
	Voters []MemberID
}

func shelve(r *Recording) shelved {
	if !r.Stopped || len(r.Spans) == 0 {
		return shelved{whole: r}
	}
	rest := *r
	rest.Spans = slices.Clone(r.Spans)
	last := &rest.Spans[len(rest.Spans)-1]
	members := crew{last.Leader, last.Voters}
	last.Leader, last.Voters = "", nil

	packed := pack(&rest)
	if len(packed) > largestPacked {
		return shelved{whole: r}
	}
	return shelved{packed: packed, crew: unique.Make(pack(&members))}
}

// recording returns nil for the zero value.
func (s shelved) recording() *Recording {
	if s.packed == "" {
		return s.whole
	}
	r := unpack[Recording](s.packed)
	members := unpack[crew](s.crew.Value())
	last := &r.Spans[len(r.Spans)-1]
	last.Leader, last.Voters = members.Leader, members.Voters
	return r
}

// pack goes by reflection, so that no field that a recording gains can be left out. Equal values give
// equal strings.
func pack[T Recording | crew](value *T) string {
	var room [256]byte
	return string(appendPacked(room[:0], reflect.ValueOf(value).Elem()))
}

func unpack[T Recording | crew](packed string) *T {
	value := new(T)
	(&unpacker{rest: packed}).read(reflect.ValueOf(value).Elem())
	return value
}

// appendPacked writes numbers as varints, and a length before a string, list or map. A struct is a bit for
// each field that is not zero, and then those fields.
func appendPacked(to []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case v.CanUint():
		return binary.AppendUvarint(to, v.Uint())
	case v.CanInt():
		return binary.AppendUvarint(to, uint64(v.Int()))
	case kind == reflect.String:
		return append(binary.AppendUvarint(to, uint64(v.Len())), v.String()...)
	case kind == reflect.Bool && v.Bool():
		return append(to, 1)
	case kind == reflect.Bool, kind == reflect.Pointer && v.IsNil():
		return append(to, 0)
	case kind == reflect.Pointer:
		return appendPacked(append(to, 1), v.Elem())
	case kind == reflect.Slice:
		to = binary.AppendUvarint(to, uint64(v.Len()))
		for i := range v.Len() {
			to = appendPacked(to, v.Index(i))
		}
		return to
	case kind == reflect.Map:
		return appendMap(to, v)
	case kind == reflect.Struct:
		return appendStruct(to, v)
	}
	panic("a recording cannot hold a " + v.Type().String())
}

func appendMap(to []byte, v reflect.Value) []byte {
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	to = binary.AppendUvarint(to, uint64(len(keys)))
	for _, key := range keys {
		to = appendPacked(appendPacked(to, key), v.MapIndex(key))
	}
	return to
}

func appendStruct(to []byte, v reflect.Value) []byte {
	var present uint64
	for i := range v.NumField() {
		if !v.Field(i).IsZero() {
			present |= 1 << i
		}
	}
	to = binary.AppendUvarint(to, present)
	for i := range v.NumField() {
		if present&(1<<i) != 0 {
			to = appendPacked(to, v.Field(i))
		}
	}
	return to
}

// unpacker reads what appendPacked wrote in this process, and so checks nothing.
type unpacker struct{ rest string }

func (u *unpacker) number() uint64 {
	number, size := binary.Uvarint([]byte(u.rest[:min(len(u.rest), binary.MaxVarintLen64)]))
	u.rest = u.rest[size:]
	return number
}

// read sets a value that is zero. Whatever its kind, it was packed with a number first.
func (u *unpacker) read(v reflect.Value) {
	number := u.number()
	switch kind := v.Kind(); {
	case v.CanUint():
		v.SetUint(number)
	case v.CanInt():
		v.SetInt(int64(number))
	case kind == reflect.String:
		v.SetString(u.rest[:number])
		u.rest = u.rest[number:]
	case kind == reflect.Bool:
		v.SetBool(number != 0)
	case kind == reflect.Pointer && number != 0:
		v.Set(reflect.New(v.Type().Elem()))
		u.read(v.Elem())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), int(number), int(number)))
		for i := range v.Len() {
			u.read(v.Index(i))
		}
	case kind == reflect.Map:
		u.readMap(v, int(number))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if number&(1<<i) != 0 {
				u.read(v.Field(i))
			}
		}
	}
}

func (u *unpacker) readMap(v reflect.Value, entries int) {
	v.Set(reflect.MakeMapWithSize(v.Type(), entries))
	for range entries {
		key := reflect.New(v.Type().Key()).Elem()
		value := reflect.New(v.Type().Elem()).Elem()
		u.read(key)
		u.read(value)
		v.SetMapIndex(key, value)
	}
}
