//! Reads the name, the source file and the first line of a Java method.

use corewise_model::profile::{CodeLayer, Runtime, SourcePlace, StackFrame};

use super::structs::{VmStructs, element};

/// The packages of the JDK, of other JVM languages, and of well-known frameworks and libraries.
const LIBRARY_PACKAGES: &str = "java javax jakarta jdk sun com.sun kotlin kotlinx scala groovy clojure akka play zio \
    cats fs2 reactor rx okhttp3 okio retrofit2 feign graphql freemarker lombok spark ring redis.clients oracle \
    ch.qos net.bytebuddy net.sf com.amazonaws software.amazon com.azure com.datastax com.fasterxml tools.jackson \
    com.github.benmanes com.google com.linecorp.armeria com.lmax com.microsoft com.mongodb com.mysql com.rabbitmq \
    com.squareup com.zaxxer com.codahale com.alibaba com.hazelcast io.dropwizard io.grpc io.helidon io.javalin \
    io.jsonwebtoken io.ktor io.lettuce io.micrometer io.micronaut io.netty io.opentelemetry io.prometheus io.quarkus \
    io.r2dbc io.reactivex io.smallrye io.undertow io.vertx org.antlr org.apache org.aspectj org.attoparser \
    org.bouncycastle org.bson org.codehaus org.eclipse org.glassfish org.graalvm org.h2 org.hibernate org.http4s \
    org.jboss org.jetbrains org.joda org.jooq org.jruby org.json org.mariadb org.mybatis org.objectweb \
    org.postgresql org.redisson org.slf4j org.springframework org.sqlite org.thymeleaf org.unbescape org.wildfly \
    org.xnio org.yaml";
/// Parts of the names of classes that are generated at run time, to hand calls on.
const GENERATED_CLASSES: [&str; 3] = ["$$", "$Proxy", "$HibernateProxy"];
const HAS_LINE_NUMBERS: u64 = 1;
/// In a table of line numbers, this byte precedes an entry that does not fit in one byte.
const LONG_ENTRY: u64 = 0xff;

/// The frame for the address of a `Method` object.
pub fn frame(vm: &VmStructs, method: u64) -> Option<StackFrame> {
    let constant = vm.pointer(method, "Method::_constMethod")?;
    let pool = vm.pointer(constant, "ConstMethod::_constants")?;
    let class = vm.pointer(pool, "ConstantPool::_pool_holder")?;
    // A sample in a method's first instructions has some other value in place of the method.
    vm.pointer(class, "InstanceKlass::_constants").filter(|&own| own == pool)?;
    let entry = |index| symbol(vm, vm.word(element(pool.checked_add(vm.size_of("ConstantPool")?)?, index, 8))?);
    let file = vm.short(pool, "ConstantPool::_source_file_name_index");
    let file = file.or_else(|| vm.short(class, "InstanceKlass::_source_file_name_index")).filter(|&index| index != 0);
    let name = entry(vm.short(constant, "ConstMethod::_name_index")?)?;
    let class = symbol(vm, vm.pointer(class, "Klass::_name")?)?;
    Some(named(&class, &name, file.and_then(entry), first_line(vm, constant)))
}

fn symbol(vm: &VmStructs, symbol: u64) -> Option<String> {
    let length = vm.short(symbol, "Symbol::_length")?;
    Some(String::from_utf8_lossy(&vm.bytes(vm.address(symbol, "Symbol::_body")?, length)?).into_owned())
}

/// The line of the method's first statement. The table of line numbers follows the bytecode.
fn first_line(vm: &VmStructs, constant: u64) -> Option<u32> {
    let flags = vm.short(constant, "ConstMethod::_flags").or_else(|| vm.short(constant, "ConstMethod::_flags._flags"));
    flags.filter(|flags| flags & HAS_LINE_NUMBERS != 0)?;
    let table = constant.checked_add(vm.size_of("ConstMethod")? + vm.short(constant, "ConstMethod::_code_size")?)?;
    let line = match vm.number(table, 1)? {
        // The bytecode's index and the line follow, each with its sign in the lowest bit.
        LONG_ENTRY => vm.compressed_numbers::<2>(table + 1)?[1] >> 1,
        both => both & 0b111,
    };
    u32::try_from(line).ok().filter(|&line| line > 0)
}

/// `class` is in the JVM's form, as in `com/shop/Cart`.
fn named(class: &str, method: &str, file: Option<String>, line: Option<u32>) -> StackFrame {
    let folder = class.rsplit('/').nth(1).map(|folder| format!("{folder}/")).unwrap_or_default();
    // The numbers in the name of a lambda's class or of a hidden class differ from one start to the next.
    let class = match class.split_once("$$Lambda") {
        Some((owner, _)) => format!("{owner}$$Lambda"),
        None => class.split("+0x").next().unwrap_or(class).to_owned(),
    }
    .replace('/', ".");
    let is_within = |package: &str| class.strip_prefix(package).is_some_and(|rest| rest.starts_with('.'));
    // Kotlin and Scala also put `$$` in the names of classes that hold the user's code.
    let is_written = file.as_ref().is_some_and(|file| file.ends_with(".kt") || file.ends_with(".scala"));
    let is_generated = !is_written && GENERATED_CLASSES.iter().any(|part| class.contains(part));
    let is_library = is_generated || LIBRARY_PACKAGES.split(' ').any(is_within);
    StackFrame {
        function: Some(format!("{class}.{method}")),
        module: "java".to_owned(),
        layer: if is_library { CodeLayer::Library } else { CodeLayer::Application },
        source: Some(SourcePlace { runtime: Runtime::Jvm, file: file.map(|file| folder + &file), line }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_and_generated_classes_are_not_the_application() {
        for (class, name, is_own) in [
            ("com/shop/Cart", "com.shop.Cart.run", true),
            ("javashop/Cart", "javashop.Cart.run", true),
            ("org/eclipse/jetty/Server", "org.eclipse.jetty.Server.run", false),
            ("com/shop/Cart$$Lambda$14+0x0000000800c03000", "com.shop.Cart$$Lambda.run", false),
            ("com/shop/Cart$$SpringCGLIB$$0", "com.shop.Cart$$SpringCGLIB$$0.run", false),
        ] {
            let frame = named(class, "run", None, None);
            assert_eq!((frame.name().as_str(), frame.is_application_function()), (name, is_own));
        }
    }
}
