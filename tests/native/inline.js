// Runs one verb on a compiled program through the Automation API, which needs no language host.
const { LocalWorkspace } = require("@pulumi/pulumi/automation");

async function main(verb) {
    const program = async () => ({ ...require("./bin/index.js") });
    const stack = await LocalWorkspace.selectStack(
        { projectName: "hello-typescript", stackName: "dev", program },
        { workDir: __dirname },
    );
    await stack[verb]({ onOutput: (text) => process.stdout.write(text) });
}

main(process.argv[2]).catch((error) => {
    console.error(error);
    process.exit(1);
});
