// Command gen-sdk writes the SDK that `pulumi package add` would, with no language host.
//
//	gen-sdk go|nodejs SCHEMA FOLDER
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	gogen "github.com/pulumi/pulumi/pkg/v3/codegen/go"
	"github.com/pulumi/pulumi/pkg/v3/codegen/nodejs"
	"github.com/pulumi/pulumi/pkg/v3/codegen/schema"
)

const tool = "gen-sdk"

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: gen-sdk go|nodejs SCHEMA FOLDER")
	}
	files, err := generate(os.Args[1], os.Args[2])
	check(err)
	for name, content := range files {
		path := filepath.Join(os.Args[3], name)
		check(os.MkdirAll(filepath.Dir(path), 0o755))
		check(os.WriteFile(path, content, 0o644))
	}
}

func generate(language, schemaFile string) (map[string][]byte, error) {
	text, err := os.ReadFile(schemaFile)
	check(err)
	var spec schema.PackageSpec
	check(json.Unmarshal(text, &spec))
	// The schema refers to no other package, so nothing is loaded.
	pkg, err := schema.ImportSpec(spec, nil, schema.NewNullLoader(), schema.ValidationOptions{})
	check(err)
	pkg.SupportPack = true

	switch language {
	case "go":
		return gogen.GeneratePackage(tool, pkg, nil)
	case "nodejs":
		return nodejs.GeneratePackage(tool, pkg, nil, nil, true, nil)
	}
	return nil, fmt.Errorf("no generator for %q", language)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
